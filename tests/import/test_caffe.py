"""Every Caffe layer against NumPy, in files that the tests write."""

import cv2
import numpy as np
import pytest

from support import plain_layers as plain
from support.model_files import caffemodel
from support.plain_layers import seeded
from support.programs import assert_close, execute, run_model

X, Y, SMALL = seeded(2, 4, 7, 6), seeded(2, 4, 7, 6, seed=1), seeded(2, 4, 3, 2)
INPUTS = {"x": X, "y": Y, "small": SMALL, "gate": seeded(2, 4, 1, 1), "row": seeded(2, 4), "zeros": 0 * X}
W, B, C = seeded(6, 4, 3, 2), seeded(6), seeded(4)
POSITIVE = np.abs(C) + 0.5
DENSE = seeded(6, 168)
GROUPED, DEPTHWISE, SPREADING = seeded(6, 2, 3, 3), seeded(4, 1, 3, 3), seeded(4, 6, 3, 3)
ONE = [(1, 1), (1, 1)]


def each(vector):
    return vector[:, None, None]


def standardized(axes, inside=0.0, outside=0.0):
    return (X - X.mean(axes, keepdims=True)) / (np.sqrt(X.var(axes, keepdims=True) + inside) + outside)


def layer(kind, want, settings="", blobs=(), bottoms="x"):
    return kind, settings, list(blobs), bottoms.split(), want if isinstance(want, list) else [want]


LAYERS = {
    "conv": layer(
        "Convolution",
        plain.conv(X, W, (2, 1), [(1, 1), (0, 0)]) + each(B),
        "convolution_param { num_output: 6 kernel_h: 3 kernel_w: 2 stride: [2, 1] pad_h: 1 pad_w: 0 }",
        [W, B],
    ),
    "conv_grouped_dilated": layer(
        "Convolution",
        plain.conv(X, GROUPED, pads=ONE, dilations=(2, 2), groups=2),
        "convolution_param { num_output: 6 kernel_size: 3 pad: 1 dilation: 2 group: 2 bias_term: false }",
        [GROUPED],
    ),
    "conv_depthwise": layer(
        "ConvolutionDepthwise",
        plain.conv(X, DEPTHWISE, groups=4) + each(C),
        "convolution_param { num_output: 4 kernel_size: 3 }",
        [DEPTHWISE, C],
    ),
    "deconv": layer(
        "Deconvolution",
        plain.deconv(X, SPREADING, 2)[:, :, 1:-1, 1:-1] + each(B),
        "convolution_param { num_output: 6 kernel_size: 3 stride: 2 pad: 1 }",
        [SPREADING, B],
    ),
    "max_pool_rounds_up": layer(
        "Pooling",
        plain.pool(X, np.nanmax, (2, 2), (2, 2), [(0, 1), (0, 0)]),
        "pooling_param { kernel_size: 2 stride: 2 }",
    ),
    "max_pool_drops_a_window_of_padding": layer(
        "Pooling", plain.pool(X, np.nanmax, (2, 2), (2, 2), ONE), "pooling_param { kernel_size: 2 stride: 2 pad: 1 }"
    ),
    "max_pool_larger_than_its_input": layer(
        "Pooling", SMALL.max((2, 3), keepdims=True), "pooling_param { kernel_size: 3 stride: 2 }", bottoms="small"
    ),
    "torch_pooling": layer(
        "Pooling",
        plain.pool(X, np.nanmax, (2, 2), (2, 2)),
        "pooling_param { kernel_size: 2 stride: 2 torch_pooling: true }",
    ),
    "average_counts_padding_but_not_overhang": layer(
        "Pooling",
        plain.pool(np.pad(X, [(0, 0), (0, 0), *ONE]), np.nanmean, (3, 3), (2, 2), [(0, 0), (0, 1)]),
        "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }",
    ),
    "global_pool": layer("Pooling", X.mean((2, 3), keepdims=True), "pooling_param { pool: AVE global_pooling: true }"),
    "dense": layer("InnerProduct", X.reshape(2, -1) @ DENSE.T + B, "inner_product_param { num_output: 6 }", [DENSE, B]),
    "dense_transposed": layer(
        "InnerProduct",
        X.reshape(2, 4, -1) @ seeded(42, 5),
        "inner_product_param { num_output: 5 axis: 2 transpose: true bias_term: false }",
        [seeded(42, 5)],
    ),
    "batch_norm": layer(
        "BatchNorm",
        (X - each(C) / 4) / np.sqrt(each(POSITIVE) / 4 + 0.01),
        "batch_norm_param { eps: 1e-2f }",
        [C, POSITIVE, [4]],
    ),
    "batch_norm_untrained": layer("BatchNorm", X / np.sqrt(1e-5), "", [C, POSITIVE, [0]]),
    "batch_statistics": layer("BatchNorm", standardized((0, 2, 3), 1e-5), "batch_norm_param {use_global_stats: false}"),
    "scale": layer("Scale", X * each(C) + each(POSITIVE), "scale_param { bias_term: true }", [C, POSITIVE]),
    "scale_by_bottom": layer("Scale", X * INPUTS["row"][..., None, None], "scale_param { axis: 0 }", bottoms="x row"),
    "scale_two_axes": layer("Scale", X * seeded(7, 6), "scale_param { axis: 2 num_axes: -1 }", [seeded(7, 6)]),
    "bias": layer("Bias", X + each(C), "", [C]),
    "prelu": layer("PReLU", np.where(X > 0, X, X * each(C)), "", [C]),
    "prelu_shared": layer("PReLU", np.where(X > 0, X, X * 0.3), "prelu_param { channel_shared: true }", [[0.3]]),
    "lrn": layer("LRN", plain.lrn(X, 1, 2, 0.6 / 3, 0.75), "lrn_param { local_size: 3 alpha: 0.6 k: 2 }"),
    "lrn_within": layer(
        "LRN",
        X * (1 + 0.5 * plain.windows(X * X, (3, 3), pads=ONE).mean((4, 5))) ** -0.75,
        "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }",
    ),
    "normalize": layer(
        "Normalize",
        each(C) * X / np.sqrt((X * X).sum(1, keepdims=True)),
        "norm_param { across_spatial: false channel_shared: false }",
        [C],
    ),
    "normalize_whole": layer("Normalize", 3 * X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True)), "", [[3]]),
    "mvn": layer("MVN", standardized((2, 3), outside=1e-9)),
    "softmax": layer("Softmax", plain.softmax(X, 1)),
    "reduction": layer("Reduction", 2 * np.abs(X).sum((2, 3)), "reduction_param { operation: ASUM axis: 2 coeff: 2 }"),
    "sum": layer("Eltwise", 2 * X - Y + X, "eltwise_param { coeff: 2 coeff: -1 coeff: 1 }", bottoms="x y x"),
    "product": layer("Eltwise", X * Y, "eltwise_param { operation: PROD }", bottoms="x y"),
    "maximum": layer("Eltwise", np.maximum(X, Y), "eltwise_param { operation: MAX }", bottoms="x y"),
    "axpy": layer("Axpy", INPUTS["gate"] * X + Y, bottoms="gate x y"),
    "power": layer("Power", (3 + 2 * X) ** 1.5, "power_param { power: 1.5 scale: 2 shift: 3 }"),
    "square": layer("Power", X**2, "power_param { power: 2 }"),
    "exp": layer("Exp", 2 ** (1 + 3 * X), "exp_param { base: 2 scale: 3 shift: 1 }"),
    "log": layer("Log", np.log10(X + 2), "log_param { base: 10 shift: 2 }"),
    "relu": layer("ReLU", np.maximum(X, 0)),
    "leaky": layer("ReLU", np.maximum(X, 0.1 * X), "relu_param { negative_slope: 0.1 }"),
    "relu6": layer("ReLU6", X.clip(0, 6)),
    "clip": layer("Clip", X.clip(-0.5, 0.25), "clip_param { min: -0.5 max: .25 }"),
    "elu": layer("ELU", plain.elu(X, 0.5), "elu_param { alpha: 0.5 }"),
    "sigmoid": layer("Sigmoid", plain.sigmoid(X)),
    "swish": layer("Swish", X * plain.sigmoid(2 * X), "swish_param { beta: 2 }"),
    "tanh": layer("TanH", np.tanh(X)),
    "abs": layer("AbsVal", np.abs(X)),
    "bnll": layer("BNLL", np.log1p(np.exp(X))),
    "threshold": layer("Threshold", np.float32(X > 0.25), "threshold_param { threshold: 0.25 }"),
    "dropout": layer("Dropout", X, "dropout_param { dropout_ratio: 0.3 }"),
    "split": layer("Split", [X, X]),
    "concat": layer("Concat", np.concatenate([X, Y], 1), bottoms="x y"),
    "concat_dim": layer("Concat", np.concatenate([X, Y], 3), "concat_param { concat_dim: 3 }", bottoms="x y"),
    "slice_evenly": layer("Slice", np.split(X, 2, 1)),
    "slice_at": layer("Slice", np.split(X, [1, 5], 2), "slice_param { axis: 2 slice_point: 1 slice_point: 5 }"),
    "crop": layer("Crop", X[:, :, 1:4, 3:5], "crop_param { offset: 1 offset: 3 }", bottoms="x small"),
    "flatten": layer("Flatten", X.reshape(2, -1)),
    "flatten_part": layer("Flatten", X.reshape(2, 28, 6), "flatten_param { end_axis: 2 }"),
    "reshape": layer("Reshape", X.reshape(2, -1, 3, 1), "reshape_param { shape { dim: [0, -1, 3, 1] } }"),
    "reshape_part": layer(
        "Reshape", X.reshape(2, 2, 2, 7, 6), "reshape_param { shape { dim: 2 dim: -1 } axis: 1 num_axes: 1 }"
    ),
    "permute": layer("Permute", X.transpose(0, 2, 1, 3), "permute_param { order: 0 order: 2 }"),
    "tile": layer("Tile", np.tile(X, (1, 3, 1, 1)), "tile_param { tiles: 3 }"),
    "shuffle": layer("ShuffleChannel", X[:, [0, 2, 1, 3]], "shuffle_channel_param { group: 2 }"),
    "upsample": layer("Upsample", X.repeat(2, 2).repeat(2, 3), "upsample_param { scale: 2 }"),
    "argmax": layer("ArgMax", np.float32(X.argmax(1, keepdims=True)), "argmax_param { axis: 1 }"),
    "argmax_tie": layer("ArgMax", np.full((2, 1, 7, 6), 3), "argmax_param { axis: 1 }", bottoms="zeros"),
    "argmax_ties": layer(
        "ArgMax", np.broadcast_to([5, 4], (2, 4, 7, 2)), "argmax_param { axis: -1 top_k: 2 }", bottoms="zeros"
    ),
    "argmax_with_values": layer(
        "ArgMax",
        np.stack([X.reshape(2, -1).argmax(1), X.max((1, 2, 3))], 1).reshape(2, 2, 1, 1),
        "argmax_param { out_max_val: true }",
    ),
}


def declare(name, shape):
    return f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n'


def write_net(folder, prototxt, blobs, old=False):
    (folder / "net.prototxt").write_text(prototxt)
    (folder / "net.caffemodel").write_bytes(caffemodel(blobs, old))
    return folder / "net.prototxt", folder / "net.caffemodel"


def prototxt(names):
    text = "".join(declare(name, array.shape) for name, array in INPUTS.items())
    for name in names:
        kind, settings, _, bottoms, wants = LAYERS[name]
        wires = [f'bottom: "{bottom}"' for bottom in bottoms] + [f'top: "{name}{i}"' for i in range(len(wants))]
        text += f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}\n'
    return text


@pytest.fixture(scope="module", params=["fixed", "free"])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caffe")
    model, weights = write_net(folder, prototxt(LAYERS), {name: entry[2] for name, entry in LAYERS.items()})
    if request.param == "fixed":
        return run_model(model, INPUTS, "--weights", weights)
    shapes = {"x": "?x4x?x?", "y": "?x4x?x?", "small": "?x4x?x?", "gate": "?x4x1x1", "row": "?x4", "zeros": "?x4x?x?"}
    execute("ingot", "build", model, "--weights", weights, "-o", folder / "net.ingot",
            *[f"--shape={name}={shape}" for name, shape in shapes.items()])  # fmt: skip
    return run_model(folder / "net.ingot", INPUTS)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(results, name):
    for number, want in enumerate(LAYERS[name][-1]):
        assert_close(results[f"{name}{number}"], want)


def test_old_layers_in_place_and_training_layers(tmp_path):
    text = """# The training network, in V1 layers
    input: "x" input_dim: 64 input_dim: 4 input_dim: 7 input_dim: 6
    layers { name: "feed" type: DATA top: "x" top: "label" include: { phase: TRAIN } }
    layers { name: "double" type: POWER bottom: "x" top: "x" power_param { scale: 2 } }
    layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "fc" blobs_lr: 1
             inner_product_param < num_output: 6; weight_filler { type: 'xavier' } > }
    layers { name: "relu" type: RELU bottom: "fc" top: "fc" }
    layers { name: "drop" type: DROPOUT bottom: "fc" top: "fc" }
    layers { name: "noise" type: TANH bottom: "fc" top: "fc" exclude { phase: TEST } }
    layers { name: "staged" type: TANH bottom: "fc" top: "fc" include { stage: "other" } }
    layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" top: "loss" }
    """
    model, weights = write_net(tmp_path, text, {"fc": [DENSE, B], "only in training": [C]}, old=True)
    outputs = run_model(model, {"x": X}, "--weights", weights)
    assert list(outputs) == ["fc"]
    assert_close(outputs["fc"], np.maximum(2 * X.reshape(2, -1) @ DENSE.T + B, 0))


def test_a_layer_that_was_not_trained_has_its_fillers_weights(tmp_path):
    text = """layer { name: "half" type: "Scale" bottom: "x" top: "half"
                      scale_param { filler { value: 0.5 } bias_term: true bias_filler { value: 2 std: 1 } } }
    layer { name: "up" type: "Deconvolution" bottom: "x" top: "up" convolution_param {
            num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1 weight_filler { type: "bilinear" } } }"""
    model, weights = write_net(tmp_path, declare("x", X.shape) + text, {"other": [C]})
    outputs = run_model(model, {"x": X}, "--weights", weights)
    assert_close(outputs["half"], X / 2 + 2)
    assert_close(outputs["up"][0, 0, 1:-1, 1:-1], cv2.resize(X[0, 0], (12, 14))[1:-1, 1:-1])
    model.write_text(model.read_text().replace("bilinear", "xavier"))
    assert "has 0 under this name" in run_model(model, {"x": X}, "--weights", weights, status=1)


def test_data_layer_becomes_an_input(tmp_path):
    text = """layer { name: "feed" type: "Data" top: "x" top: "label" data_param { source: "db" } }
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 6 } }
    layer { name: "score" type: "Accuracy" bottom: "fc" bottom: "label" top: "score" }"""
    model, weights = write_net(tmp_path, text, {"fc": [DENSE, B]})
    assert_close(run_model(model, {"x": X}, "--weights", weights)["fc"], X.reshape(2, -1) @ DENSE.T + B)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    text = declare("x", X.shape) + 'layer {\t# é\n\ttype: "AbsVal" bottom: "x" top: "\\303\\251t" "é"\n}'
    (tmp_path / "net.prototxt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert_close(run_model(tmp_path / "net.prototxt", {"x": X})["été"], np.abs(X))


CONV = 'layer { name: "c" type: "Convolution" bottom: "x" top: "c" convolution_param { %s } }'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('layer { name: "a" type: "LSTM" } layer { name: "b" type: "Python" }', "LSTM ('a'), Python ('b')"),
        (CONV % "num_output: 6 kernel_size: 3", "blob 0 must be [6, 4, 3, 3]"),
        (CONV % "num_output: 6 kernel_size: [2, 3]", "blob 0 must be [6, 4, 2, 3]"),
        (CONV % "num_output: 6 kernel_size: [3, 2] hole: 2", "line 2: hole is not supported"),
        (CONV % "num_output: six", "line 2: num_output must be a 32-bit integer"),
        (CONV % "num_output: 6 num_output: 7", "num_output is given twice"),
        (CONV % "num_output: 6", "needs a positive kernel_size"),
        (CONV.replace('name: "c"', 'name: "d"') % "num_output: 6 kernel_size: 3", "has 0 under this name"),
        ('layer { name: "r" type: "ReLU" bottom: "z" top: "r" }', "no earlier layer gives the bottom 'z'"),
        ('layer { name: "r" type: "ReLU" bottom: "x" top: "r" top: "s" }', "has 2 tops, but gives 1"),
        ('layer { name: "r"', "the block 'layer' on line 2 is never closed"),
        ("a {" * 100, "nested more than"),
    ],
)
def test_mistake_is_named(tmp_path, text, message):
    model, weights = write_net(tmp_path, declare("x", X.shape) + text, {"c": [W, B]})
    assert message in run_model(model, {"x": X}, "--weights", weights, status=1)


def test_missing_or_damaged_weights(tmp_path):
    model, weights = write_net(tmp_path, declare("x", X.shape) + CONV % "num_output: 6 kernel_size: [3, 2]", {"c": [W]})
    assert "give the .caffemodel" in run_model(model, {"x": X}, status=1)
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "net.caffemodel: cut short" in run_model(model, {"x": X}, "--weights", weights, status=1)
