"""What ONNX's node tests leave out, against ONNX Runtime: early opsets, constant operands and free sizes."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, one_node, random

PICTURE = random(2, 4, 7, 9)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def check(folder, node, opset=17, x=PICTURE, others=None, **weights):
    inputs = {"x": x, **(others or {})}
    assert_matches_runtime(one_node(node, inputs, opset, **weights), folder, inputs)


ON_A_PICTURE = [
    (7, "y = Softmax (x)", {}),
    (11, "y = LogSoftmax <axis = 2> (x)", {}),
    (11, "y = Hardmax <axis = 1> (x)", {}),
    (13, "y = Softmax <axis = 1> (x)", {}),
    (7, "y = Clip <min = -0.5, max = 0.25> (x)", {}),
    (13, "y = Clip (x, low, high)", {"low": np.float32(0.5), "high": np.float32(0.25)}),
    (7, 'y = Pad <pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect"> (x)', {}),
    (7, "y = Pad <pads = [0, 1, 1, -2, 0, 0, -3, 0], value = 1.5> (x)", {}),
    (19, 'y = Pad <mode = "wrap"> (x, pads, "", axes)', {"pads": ints(2, 1, 0, 3), "axes": ints(-1, 2)}),
    (7, "y = Slice <starts = [1, -5], ends = [100, -1], axes = [3, 2]> (x)", {}),
    (7, "a, b = Split <axis = 3, split = [2, 7]> (x)", {}),
    (18, "a, b, c = Split <axis = 2, num_outputs = 3> (x)", {}),
    (7, "a, b = TopK <k = 3, axis = 2> (x)", {}),
    (7, "u = Unsqueeze <axes = [0, 3]> (x) y = Squeeze <axes = [3]> (u)", {}),
    (7, "y = ReduceSum <axes = [1, 3], keepdims = 0> (x)", {}),
    (13, "y = ReduceLogSumExp <axes = [0, 2], keepdims = 0> (x)", {}),
    (13, "y = Flatten <axis = -1> (x)", {}),
    (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)', {}),
    (9, "y = Upsample (x, scales)", {"scales": floats(1, 1, 2.5, 3)}),
    (10, "y = Resize (x, scales)", {"scales": floats(1, 1, 0.6, 0.6)}),
    (10, "y = Resize (x, scales)", {"scales": floats(1, 1, 0.6, 2.5)}),
    (13, "y = Celu <alpha = -2.0> (x)", {}),
    (13, "y = Shrink <lambd = -0.5, bias = 0.25> (x)", {}),
    (13, "y = Tile (x, counts)", {"counts": ints(2, 1, 3, 2)}),
    (13, 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', {}),
    (13, "y = LRN <size = 3, alpha = 0.5> (x)", {}),
    (13, "y = LpNormalization <axis = 1> (x)", {}),
    (18, "y = LpPool <kernel_shape = [3, 2], pads = [1, 0, 1, 1], p = 3> (x)", {}),
    (13, "y = InstanceNormalization (x, a, b)", {"a": random(4), "b": random(4) + 1}),
    (21, "y = GroupNormalization <num_groups = 2> (x, a, b)", {"a": random(4), "b": random(4) + 1}),
    (17, "y = LayerNormalization <axis = 2> (x, a)", {"a": random(7, 9)}),
    (14, "y = Trilu <upper = 0> (x, k)", {"k": np.int64(-1)}),
    (13, "y, i = MaxPool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1> (x)", {}),
    (13, "p, i = MaxPool <kernel_shape = [2, 2], storage_order = 1> (x)", {}),
    (13, 'y = AveragePool <kernel_shape = [2, 4], strides = [2, 3], auto_pad = "SAME_LOWER"> (x)', {}),
    (19, "y = AveragePool <kernel_shape = [3, 3], strides = [3, 2], ceil_mode = 1, count_include_pad = 1> (x)", {}),
    (
        13,
        "y = ConvTranspose <group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 1], "
        "output_padding = [1, 2]> (x, w, b)",
        {"w": random(4, 3, 3, 2), "b": random(6)},
    ),
    (
        13,
        "s = SplitToSequence <axis = 1> (x, parts) y = SequenceAt (s, last)",
        {"parts": ints(1, 3), "last": np.int64(-1)},
    ),
    (13, "s = SequenceConstruct (x) t = SequenceInsert (s, x) y = ConcatFromSequence <axis = 2, new_axis = 1> (t)", {}),
    (13, "y = com.microsoft.QuickGelu (x)", {}),
    (13, "y = com.microsoft.FastGelu (x, b)", {"b": random(9)}),
]


@pytest.mark.parametrize(("opset", "node", "weights"), ON_A_PICTURE, ids=[f"{o}:{n}" for o, n, _ in ON_A_PICTURE])
def test_on_a_picture(tmp_path, opset, node, weights):
    check(tmp_path, node, opset, **weights)


@pytest.mark.parametrize(("shape", "kernel"), [((2, 4, 11), (3,)), ((1, 4, 5, 6, 4), (2, 3, 2))])
def test_convolution_of_other_ranks(tmp_path, shape, kernel):
    node = f'y = Conv <group = 2, auto_pad = "SAME_UPPER", strides = {[2] * len(kernel)}> (x, w, b)'
    check(tmp_path, node, x=random(*shape), w=random(6, 2, *kernel), b=random(6))


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(tmp_path, mode, coordinates):
    resize = f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{coordinates}">'
    check(tmp_path, f'{resize} (x, "", scales)', scales=floats(1, 1, 1.75, 0.625))
    check(tmp_path, f'{resize} (x, "", "", sizes)', sizes=ints(2, 4, 4, 20))


def test_early_resize_with_scales_given_at_run_time(tmp_path):
    check(tmp_path, "y = Resize (x, scales)", 10, others={"scales": floats(1, 1, 0.6, 2.5)})


@pytest.mark.parametrize(
    ("mode", "padding"), list(itertools.product(["linear", "nearest"], ["zeros", "border", "reflection"]))
)
def test_grid_sample(tmp_path, mode, padding):
    for corners in (0, 1):
        node = f'y = GridSample <mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}> (x, grid)'
        check(tmp_path, node, 20, others={"grid": random(2, 5, 3, 2, scale=1.5)})


@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align(tmp_path, samples):
    regions = {"boxes": floats([1, 2, 15, 9], [-6, -3, 30, 5], [4, 4, 4.5, 4.2]), "pictures": ints(1, 0, 1)}
    settings = f"output_height = 3, output_width = 2, spatial_scale = 0.5, sampling_ratio = {samples}"
    for opset in (10, 16):
        check(tmp_path, f"y = RoiAlign <{settings}> (x, boxes, pictures)", opset, others=regions)


def test_non_max_suppression(tmp_path):
    corners = random(2, 200, 2)
    limits = {"most": ints(30), "overlap": floats(0.3), "score": floats(0.1)}
    boxes = np.concatenate([corners, corners + np.abs(random(2, 200, 3)[..., :2])], axis=2)
    check(
        tmp_path,
        "y = NonMaxSuppression (x, s, most, overlap, score)",
        x=boxes,
        others={"s": random(2, 3, 200)},
        **limits,
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 3, 4, 5), (1, 3, 5, 2)]),
        ("bnc,cd,bd->nb", [(2, 3, 4), (4, 5), (2, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ba,ab->", [(3, 4), (4, 3)]),
    ],
)
def test_einsum(tmp_path, equation, shapes):
    others = {f"x{i}": random(*shape) for i, shape in enumerate(shapes[1:])}
    check(
        tmp_path, f'y = Einsum <equation = "{equation}"> (x, {", ".join(others)})', x=random(*shapes[0]), others=others
    )


@pytest.mark.parametrize("steps", [5, 70])  # Without a kernel, a short sequence is unrolled.
@pytest.mark.parametrize(
    ("op", "gates", "settings"),
    [
        ("RNN", 1, 'activations = ["Tanh", "LeakyRelu"], activation_alpha = [0.3]'),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("LSTM", 4, "clip = 1.5"),
        ("LSTM", 4, "input_forget = 0"),
    ],
)
def test_recurrent(tmp_path, op, gates, settings, steps):
    width = 20
    weights = {
        "w": random(2, gates * width, 6, scale=0.3),
        "r": random(2, gates * width, width, scale=0.15),
        "b": random(2, 2 * gates * width, scale=0.3),
    }
    inputs = {"lengths": np.array([steps, 2, steps - 1], np.int32), "h": random(2, 3, width)}
    results = "y, last"
    if op == "LSTM":
        inputs |= {"c": -inputs["h"], "peepholes": random(2, 3 * width, scale=0.3)}
        if "clip" not in settings:
            del inputs["peepholes"]
        results += ", memory"
    node = f'{results} = {op} <hidden_size = {width}, direction = "bidirectional", {settings}>'
    check(tmp_path, f"{node} (x, w, r, b, {', '.join(inputs)})", x=random(steps, 3, 6), others=inputs, **weights)


def test_empty_tensors(tmp_path):
    node = "r = Relu (x) c = Concat <axis = 1> (r, x) m = MatMul (c, w) y = ReduceSum <keepdims = 0> (m, axes)"
    check(tmp_path, node, x=random(0, 3), w=random(6, 2), axes=ints(0))


QUANTIZED = [
    "QLinearAdd (x, s, z, x, t, z, t, z)",
    "QLinearMul (x, s, z, x, t, z, t, z)",
    "QLinearSigmoid (x, s, z, fine, z)",
    "QLinearLeakyRelu <alpha = 0.3> (x, s, z, t, z)",
    "QLinearGlobalAveragePool <channels_last = 1> (x, s, z, fine, z)",
    "QLinearAveragePool <kernel_shape = [3, 3]> (x, s, z, t, z)",
    "QLinearConcat <axis = 1> (t, z, x, s, z, x, t, z)",
]


@pytest.mark.parametrize("node", QUANTIZED, ids=lambda node: node.split()[0])
def test_quantized(tmp_path, node):
    x = np.random.default_rng(1).integers(0, 256, (1, 3, 4, 5), np.uint8)
    scales = {"s": np.float32(0.0213), "t": np.float32(0.0377), "fine": np.float32(0.0091)}
    check(tmp_path, f"y = com.microsoft.{node}", x=x, z=np.uint8(120), **scales)


def test_quantized_gemm(tmp_path):
    rng = np.random.default_rng(2)
    weights = {"w": rng.integers(0, 256, (4, 6), np.uint8), "b": rng.integers(-999, 999, 4, np.int32)}
    scales = {"s": np.float32(0.02), "ws": floats(0.01, 0.02, 0.03, 0.04), "wz": np.full(4, 128, np.uint8)}
    node = "y = com.microsoft.QGemm <transB = 1, alpha = 0.5> (x, s, z, w, ws, wz, b)"
    check(tmp_path, node, x=rng.integers(0, 256, (3, 6), np.uint8), z=np.uint8(9), **weights, **scales)


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [2, 2], strides = [2, 2]",
        "kernel_shape = [3, 3], strides = [3, 4], pads = [1, 1, 1, 0], p = 1",
        "kernel_shape = [2, 3], strides = [3, 3], dilations = [2, 2], p = 3",
    ],
)
def test_lp_pool_sums_the_part_of_a_window_that_is_inside(tmp_path, window):
    check(tmp_path, f"y = LpPool <{window}, ceil_mode = 1> (x)", 22)
