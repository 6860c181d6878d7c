"""Every UFF operation against NumPy, in files that the tests write."""

import numpy as np
import pytest

from support import plain_layers as plain
from support.model_files import Uff
from support.plain_layers import interleaved, planar, seeded
from support.programs import assert_close, execute, run_model
from support.tflite_files import ints

X = seeded(2, 7, 6, 4)
P = planar(X)
ROWS = seeded(2, 5)
IDS = ints([4, 0, 2], [1, 1, 3])
INPUTS = {"x": X, "planar": P.copy(), "rows": ROWS, "positive": np.abs(X) + 1, "ids": IDS}
W, DEPTHWISE, C = seeded(3, 2, 4, 5), seeded(3, 3, 4, 2), seeded(4)
KCRS = W.transpose(3, 2, 0, 1).copy()
SPREADING, DENSE = seeded(3, 3, 5, 4), seeded(5, 3)
SPREAD = interleaved(plain.deconv(P, SPREADING.transpose(3, 2, 0, 1), 2))
SAME = {"implicit_padding": "same", "strides": [2, 2]}


def node(operation, want, *inputs, **fields):
    return operation, inputs or ("x",), fields, want


OPERATIONS = {
    "conv_same": node(
        "Conv",
        interleaved(plain.conv(P, KCRS, (2, 2), plain.same_pads(P, (3, 2), (2, 2)))),
        *("x", W),
        inputs_orders="N+C +CK",
        **SAME,
    ),
    "conv_planar": node(
        "Conv",
        plain.conv(P, KCRS, pads=[(1, 1), (2, 2)], dilations=(2, 1)),
        *("planar", KCRS),
        inputs_orders="NC+ KC+",
        padding=[1, 2],
        dilation=[2, 1],
    ),
    "conv_depthwise": node(
        "Conv",
        interleaved(plain.conv(P, DEPTHWISE.transpose(2, 3, 0, 1).reshape(8, 1, 3, 3), groups=4)),
        *("x", DEPTHWISE),
        inputs_orders="N+C +CK",
        number_groups=4,
    ),
    "deconv_same": node(
        "ConvTranspose", SPREAD[:, :14, :12], "x", SPREADING, ints(2, 14, 12, 5), inputs_orders="N+C +KC", **SAME
    ),
    "deconv_valid": node(
        "ConvTranspose",
        np.pad(SPREAD, [(0, 0), (0, 1), (0, 0), (0, 0)]),
        *("x", SPREADING, ints(2, 16, 13, 5)),
        inputs_orders="N+C +KC",
        strides=[2, 2],
    ),
    "max_pool": node(
        "Pool", interleaved(plain.pool(P, np.nanmax, (2, 2), (2, 2))), func="max", kernel=[2, 2], strides=[2, 2]
    ),
    "average_same": node(
        "Pool",
        interleaved(plain.pool(P, np.nanmean, (3, 3), (2, 2), plain.same_pads(P, (3, 3), (2, 2)))),
        func="avg",
        kernel=[3, 3],
        inputs_orders="N+C",
        **SAME,
    ),
    "dense": node("FullyConnected", ROWS @ DENSE, "rows", DENSE, inputs_orders="NC CK"),
    "dense_kc": node("FullyConnected", ROWS @ DENSE, "rows", DENSE.T.copy(), inputs_orders="NC KC"),
    "columns": node("Transpose", ROWS.T, "rows", permutation=[1, 0]),
    "dense_cn": node("FullyConnected", ROWS @ DENSE, "columns", DENSE, inputs_orders="CN CK"),
    "half_weights": node("Binary", X + np.float16(C), "x", np.float16(C), func="add"),
    "constant_first": node("Binary", C - X, C, "x:0", "^rows", func="sub"),
    "leaky": node("LeakyRelu", np.maximum(X, 0.2 * X), alpha=0.2),
    "softmax": node("Softmax", plain.softmax(X), axis=0, inputs_orders="N+C"),
    "softmax_rows": node("Softmax", plain.softmax(ROWS), "rows", axis=0, inputs_orders="N+C"),
    "softmax_planar": node("Softmax", plain.softmax(P, 1), "planar", axis=0, inputs_orders="NC+"),
    "batch_norm": node("BatchNorm", C * (X - C / 2) / np.sqrt(C * C + 0.1) - C, "x", C, -C, C / 2, C * C, epsilon=0.1),
    "lrn": node(
        "LRN", interleaved(plain.lrn(P, 1, 2, 0.3, 0.5)), window_size=1, alpha=0.3, beta=0.5, k=2.0, inputs_orders="NC+"
    ),
    "identity": node("Identity", X),
    "reshape": node("Reshape", X.reshape(2, -1, 8), "x", ints(0, -1, 8)),
    "flatten": node("Flatten", X.reshape(2, -1)),
    "transpose": node("Transpose", X.transpose(0, 2, 3, 1), permutation=[0, 2, 3, 1]),
    "concat": node("Concat", np.concatenate([X, X], -2), "x", "x", axis=-2),
    "gather": node("Gather", DENSE[IDS], DENSE, "ids"),
    "gather_v2": node("GatherV2", X[:, :, [5, 0]], "x", ints(5, 0), axis=2),
    "pad": node("Pad", np.pad(X, [(0, 0), (1, 2), (3, 0), (0, 0)]), "x", ints([0, 0], [1, 2], [3, 0], [0, 0])),
    "mean_kept": node("Reduce", X.mean((1, 2), keepdims=True), func="mean", axes=[1, 2], keepdims=True),
    "slice": node(
        "StridedSlice",
        X[:, 5:1:-2, -1, 1:],
        *("x", ints(1, 5, -1, 1), ints(0, 1, 0, 2), ints(1, -2, 1, 1)),
        begin_mask=1,
        end_mask=9,
        shrink_axis_mask=4,
    ),
    "stack": node("Stack", np.stack([ROWS, ROWS], 1), "rows", "rows", axis=1),
    "expand": node("ExpandDims", X[:, None], axis=1),
    "squeeze": node("Squeeze", X, "expand", axes=[]),
    "argmax": node("ArgMax", X.argmax(3), axis=3),
    "argmin": node("ArgMin", X.argmin(1), axis=1),
    # TensorFlow's usual way to keep the batch size.
    "shape": node("Shape", np.array(X.shape)),
    "batch": node("StridedSlice", np.array(2), "shape", ints(0), ints(1), ints(1), shrink_axis_mask=1),
    "target": node("Stack", np.array([2, 168]), "batch", np.array(168, np.int32), axis=0),
    "reshape_computed": node("Reshape", X.reshape(2, 168), "x", "target"),
}
for func, function in {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "min": np.minimum, "max": np.maximum,
    "pow": np.power,
}.items():  # fmt: skip
    OPERATIONS[f"binary_{func}"] = node("Binary", function(INPUTS["positive"], 3 * C), "positive", 3 * C, func=func)
for func, function in {
    "neg": np.negative, "exp": np.exp, "abs": np.abs, "square": np.square, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "sinh": np.sinh, "cosh": np.cosh, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "asinh": np.arcsinh,
    "atanh": np.arctanh, "ceil": np.ceil, "floor": np.floor,
}.items():  # fmt: skip
    OPERATIONS[func] = node("Unary", function(X), func=func)
for func, function in {"log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "acosh": np.arccosh}.items():
    OPERATIONS[func] = node("Unary", function(INPUTS["positive"]), "positive", func=func)
for func, want in {
    "relu": X.clip(0), "relu6": X.clip(0, 6), "sigmoid": plain.sigmoid(X), "tanh": np.tanh(X), "elu": plain.elu(X),
    "selu": 1.050701 * plain.elu(X, 1.673263), "softsign": X / (1 + np.abs(X)), "softplus": np.log1p(np.exp(X)),
}.items():  # fmt: skip
    OPERATIONS[func] = node("Activation", want, func=func)
for func in ("sum", "prod", "max", "min"):
    OPERATIONS[f"reduce_{func}"] = node("Reduce", getattr(X, func)(-1), func=func, axes=[-1])


def with_inputs(**arrays):
    model = Uff()
    for name, array in arrays.items():
        model.add(name, "Input", shape=[-1, *array.shape[1:]], dtype=array.dtype)
    return model


def write_operations(path, names):
    """The named operations, and those that they read."""
    model, needed = with_inputs(**INPUTS), set(names)
    for name, (operation, inputs, fields, _) in reversed(OPERATIONS.items()):
        if name in needed:
            needed |= {source for source in inputs if isinstance(source, str)}
            model.add(name, operation, *inputs, **fields)
    return model.write(path, *names)


@pytest.fixture(scope="module", params=["fixed", "free"])
def results(request, tmp_path_factory):
    path = write_operations(tmp_path_factory.mktemp("uff") / "all.uff", OPERATIONS)
    if request.param == "fixed":
        return run_model(path, INPUTS)
    execute("ingot", "build", path, "-o", path.with_suffix(".ingot"))
    return run_model(path.with_suffix(".ingot"), INPUTS)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(results, name):
    assert_close(results[name], OPERATIONS[name][-1])


def test_planar_input_flattens_in_the_graphs_order(tmp_path):
    model = with_inputs(x=X)
    path = model.write(tmp_path / "m.uff", model.add("flat", "Flatten", "x"))
    assert_close(run_model(path, {"x": P.copy()}, "--planar-input", "x")["flat"], X.reshape(2, -1))
    assert_close(run_model(path, {"x": P.copy()})["flat"], X.reshape(2, -1))


def test_larger_picture_replaces_the_stored_shape(tmp_path):
    model = with_inputs(x=X[:, :3, :3])
    path = model.write(tmp_path / "m.uff", model.add("y", "Conv", "x", W, inputs_orders="N+C +CK"))
    assert_close(run_model(path, {"x": X[:, :6].copy()})["y"], interleaved(plain.conv(P[:, :, :6], KCRS)))


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("shape", [(3, 1), (3, 10), (3, 10, 1, 1)])
def test_lists_of_ids_are_scored_pair_by_pair(tmp_path, shape, axis):
    table, dense = seeded(9, 4), seeded(8, 1)
    ids = {name: np.random.default_rng(i).integers(0, 9, shape, np.int32) for i, name in enumerate(["user", "item"])}
    model = with_inputs(user=ints([0]), item=ints([0]))
    vectors = [model.add(f"{n}/flat", "Flatten", model.add(f"{n}/row", "GatherV2", table, n, axis=0)) for n in ids]
    model.add("score", "FullyConnected", model.add("both", "Concat", *vectors, axis=axis), dense, inputs_orders="NC CK")
    want = np.concatenate([table[array.reshape(3, -1)] for array in ids.values()], -1) @ dense
    got = run_model(model.write(tmp_path / "m.uff", "score"), ids)["score"]
    assert_close(got, want[:, 0] if shape == (3, 1) else want)


def test_mistakes_are_named(tmp_path):
    def message(*nodes):
        model = with_inputs(x=X)
        for name, operation, *inputs in nodes:
            model.add(name, operation, *inputs, func="gelu")
        return run_model(model.write(tmp_path / "m.uff", nodes[-1][0]), {"x": X}, status=1)

    assert "_Cast ('b'), _NMS ('a')" in message(("a", "_NMS", "x"), ("b", "_Cast", "a"))
    assert "depends on itself" in message(("a", "Identity", "b"), ("b", "Identity", "a"))
    assert "node 'a': there is no tensor called 'z'" in message(("a", "Identity", "z"))
    assert "func 'gelu' is not supported" in message(("a", "Activation", "x"))
    assert "node 'a' (Conv): needs 2 inputs" in message(("a", "Conv", "x"))


def test_output_before_an_unsupported_node(tmp_path):
    model = with_inputs(x=X)
    path = model.write(tmp_path / "m.uff", model.add("b", "_NMS", model.add("a", "Unary", "x", func="abs")))
    assert_close(run_model(path, {"x": X}, outputs=["a"])["a"], np.abs(X))
