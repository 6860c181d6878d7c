"""Every TFLite operator against NumPy, in files that the tests write. LiteRT, where installed, checks the tests."""

import math

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32

from support import plain_layers as plain
from support.plain_layers import interleaved, planar, seeded
from support.programs import assert_close, execute, run_model
from support.tflite_files import Tflite, flexbuffer, ints

X, Y = 4 * seeded(2, 6, 4, 8), seeded(2, 6, 4, 8, seed=1)
P = planar(X)
POSITIVE = np.abs(X) + 1
INPUTS = {"x": X, "y": Y, "positive": POSITIVE}
W, DEPTHWISE, DENSE, C, B = seeded(5, 3, 2, 8), seeded(1, 3, 3, 16), seeded(5, 192), seeded(8), seeded(5)
SPREADING = seeded(5, 3, 3, 8)
SAME, VALID, RELU, RELU1, RELU6, YES = i8(0), i8(1), i8(1), i8(2), i8(3), i8(1)
PADS = ints([0, 0], [1, 2], [3, 0], [0, 0])
EDGES = ints([0, 0], [1, 1], [0, 1], [0, 0])
CONV = interleaved(plain.conv(P, planar(W), (2, 1), plain.same_pads(P, (3, 2), (2, 1)))) + B
CONV_OPTIONS = (1, {0: SAME, 1: i32(1), 2: i32(2), 3: RELU6})
VOLUME_OPTIONS = {0: SAME, 1: i32(1), 2: i32(1), 3: i32(2)}
BLOCKS = (
    np.pad(X, [(0, 0), (2, 1), (0, 0), (0, 0)])
    .reshape(2, 3, 3, 2, 2, 8)
    .transpose(2, 4, 0, 1, 3, 5)
    .reshape(12, 3, 2, 8)
)
POOL = {1: i32(2), 2: i32(2), 3: i32(2), 4: i32(3)}


def op(code, want, *inputs, options=None):
    wants = want if isinstance(want, list) else [want]
    return code, inputs or ("x",), options, [f32(a) if a.dtype == np.float64 else a for a in wants]


def bilinear(source):
    return interleaved(plain.resize(P, (9, 7), source))


def nearest(source):
    return X[:, source(np.arange(9), 6, 9).astype(int)][:, :, source(np.arange(7), 4, 7).astype(int)]


OPERATORS = {
    "conv": op(3, CONV.clip(0, 6), "x", W, B, options=CONV_OPTIONS),
    "depthwise": op(
        4,
        interleaved(plain.conv(P, DEPTHWISE.transpose(3, 0, 1, 2), dilations=(2, 1), groups=8)) + seeded(16),
        *("x", DEPTHWISE, seeded(16)),
        options=(2, {0: VALID, 1: i32(1), 2: i32(1), 3: i32(2), 5: i32(1), 6: i32(2)}),
    ),
    "transpose_conv": op(
        67,
        interleaved(plain.deconv(P, SPREADING.transpose(3, 0, 1, 2), 2))[:, :12, :8] + B,
        *(ints(2, 12, 8, 5), SPREADING, "x", B),
        options=(49, {0: SAME, 1: i32(2), 2: i32(2)}),
    ),
    "max_pool": op(17, interleaved(plain.pool(P, np.nanmax, (3, 2), (2, 2))), options=(5, {0: VALID} | POOL)),
    "average_pool": op(
        1, interleaved(plain.pool(P, np.nanmean, (3, 2), (2, 2), [(0, 1), (0, 0)])), options=(5, {0: SAME} | POOL)
    ),
    "dense": op(9, (X.reshape(2, -1) @ DENSE.T + B).clip(0), "x", DENSE, B, options=(8, {0: RELU})),
    "dense_kept": op(9, X @ seeded(5, 8).T, "x", seeded(5, 8), -1, options=(8, {2: YES})),
    "matmul": op(126, X @ Y.swapaxes(2, 3), "x", "y", options=(101, {1: YES})),
    "l2": op(11, X / np.linalg.norm(X, axis=-1, keepdims=True), options=(12, {})),
    "lrn": op(
        13, interleaved(plain.lrn(P, 2, 1, 0.1, 0.5)), options=(13, {0: i32(2), 1: f32(1), 2: f32(0.1), 3: f32(0.5)})
    ),
    "softmax": op(25, plain.softmax(X / 2), options=(9, {0: f32(0.5)})),
    "log_softmax": op(50, np.log(plain.softmax(X))),
    "mean": op(40, X.mean((1, 2), keepdims=True), "x", ints(1, 2, -2), options=(27, {0: YES})),
    "bilinear": op(23, bilinear(lambda i, m, n: i * m / n), "x", ints(9, 7), options=(15, {})),
    "bilinear_corners": op(
        23, bilinear(lambda i, m, n: i * (m - 1) / (n - 1)), "x", ints(9, 7), options=(15, {2: YES})
    ),
    "bilinear_half": op(23, bilinear(lambda i, m, n: (i + 0.5) * m / n - 0.5), "x", ints(9, 7), options=(15, {3: YES})),
    "nearest": op(97, nearest(lambda i, m, n: i * m / n), "x", ints(9, 7), options=(74, {})),
    "nearest_corners": op(
        97, nearest(lambda i, m, n: i * (m - 1) / (n - 1) + 0.5), "x", ints(9, 7), options=(74, {0: YES})
    ),
    "nearest_half": op(97, nearest(lambda i, m, n: (i + 0.5) * m / n), "x", ints(9, 7), options=(74, {1: YES})),
    "add": op(0, (X + C).clip(-1, 1), "x", C, options=(11, {0: RELU1})),
    "sub": op(41, X - Y, "x", "y", options=(28, {})),
    "mul": op(18, X * Y, "x", "y", options=(21, {})),
    "div": op(42, X / POSITIVE, "x", "positive", options=(29, {})),
    "add_n": op(106, X + Y + X, "x", "y", "x"),
    "pow": op(78, POSITIVE**Y, "positive", "y"),
    "floor_mod": op(95, X % POSITIVE, "x", "positive"),
    "prelu": op(54, np.where(X > 0, X, X * C), "x", C.reshape(1, 1, 8)),
    "leaky": op(98, np.maximum(X, X / 4), options=(75, {0: f32(0.25)})),
    "gelu": op(150, X / 2 * (1 + np.vectorize(math.erf)(X / math.sqrt(2))), options=(116, {})),
    "cast": op(53, X.astype(np.int32)),
    "concat": op(2, np.concatenate([X, Y], -1), "x", "y", options=(10, {0: i32(-1)})),
    "reshape": op(22, X.reshape(2, 24, 8), "x", ints(2, -1, 8)),
    "reshape_by_options": op(22, X.reshape(2, 192), options=(17, {0: ints(2, 192)})),
    "expand": op(70, X[:, None], "x", ints(1)),
    "squeeze": op(43, X, "expand", options=(30, {})),
    "transpose": op(39, P, "x", ints(0, 3, 1, 2)),
    "pad": op(34, np.pad(X, PADS), "x", PADS),
    "pad_v2": op(60, np.pad(X, PADS, constant_values=2), "x", PADS, np.array([2], f32)),
    "reflect": op(100, np.pad(X, PADS, "reflect"), "x", PADS, options=(77, {})),
    "symmetric": op(100, np.pad(X, EDGES, "symmetric"), "x", EDGES, options=(77, {0: YES})),
    "slice": op(65, X[:, 1:3, 2:, :5], "x", ints(0, 1, 2, 0), ints(-1, 2, -1, 5)),
    "strided_slice": op(
        45,
        X[..., None, 1, ::-2],
        *("x", ints(0, 0, 1, 0), ints(0, 0, 2, 0), ints(1, 1, 1, -2)),
        options=(32, {0: i32(8), 1: i32(8), 2: i32(1), 3: i32(2), 4: i32(4)}),
    ),
    "split": op(49, np.split(X, 2, 3), np.array(3, i32), "x", options=(35, {0: i32(2)})),
    "split_v": op(102, np.split(X, [1, 4], 1), "x", ints(1, -1, 2), np.array(1, i32), options=(79, {0: i32(3)})),
    "pack": op(83, np.stack([X, Y], 2), "x", "y", options=(59, {0: i32(2), 1: i32(2)})),
    "unpack": op(88, list(np.moveaxis(X, 2, 0)), options=(64, {0: i32(4), 1: i32(2)})),
    "gather": op(36, X[:, [4, 0]], "x", ints(4, 0), options=(23, {0: i32(1)})),
    "gather_nd": op(107, X[[1, 0], [2, 5]], "x", ints([1, 2], [0, 5])),
    "tile": op(69, np.tile(X, (1, 2, 1, 3)), "x", ints(1, 2, 1, 3)),
    "shape": op(77, ints(*X.shape), options=(55, {0: i8(2)})),
    "broadcast": op(130, np.broadcast_to(C, X.shape), C, "shape"),
    "to_space": op(5, X.reshape(2, 6, 4, 2, 2, 2).swapaxes(2, 3).reshape(2, 12, 8, 2), options=(94, {0: i32(2)})),
    "to_depth": op(26, X.reshape(2, 3, 2, 2, 2, 8).swapaxes(2, 3).reshape(2, 3, 2, 32), options=(19, {0: i32(2)})),
    "to_batch": op(38, BLOCKS, "x", ints(3, 2), ints([2, 1], [0, 0])),
    "from_batch": op(37, X, "to_batch", ints(3, 2), ints([2, 1], [0, 0])),
    "volumes": op(70, X[:, None], "x", ints(1)),
    "conv_3d": op(132, CONV[:, None], "volumes", W.transpose(1, 2, 3, 0)[None], B, options=(106, VOLUME_OPTIONS)),
    "arg_max": op(56, X.argmax(3), "x", ints(3), options=(40, {0: i8(4)})),
    "arg_min": op(79, i32(X.argmin(1)), "x", ints(1), options=(57, {0: i8(2)})),
    "top_k": op(48, [-np.sort(-X)[..., :3], i32(np.argsort(-X)[..., :3])], "x", np.array(3, i32)),
}
for code, want in {
    8: np.floor(X), 14: plain.sigmoid(X), 19: X.clip(0), 20: X.clip(-1, 1), 21: X.clip(0, 6), 28: np.tanh(X),
    47: np.exp(X), 59: -X, 66: np.sin(X), 92: X * X, 101: np.abs(X), 104: np.ceil(X), 108: np.cos(X), 111: plain.elu(X),
    116: X.round(), 117: X * (X + 3).clip(0, 6) / 6, 152: X.clip(0, 1), 158: np.sign(X),
}.items():  # fmt: skip
    OPERATORS[f"code_{code}"] = op(code, want)
for code, want in {73: np.log(POSITIVE), 75: np.sqrt(POSITIVE), 76: POSITIVE**-0.5}.items():
    OPERATORS[f"code_{code}"] = op(code, want, "positive")
for code, want in {
    55: np.maximum(X, Y), 57: np.minimum(X, Y), 58: X < Y, 61: X > Y, 62: X >= Y, 63: X <= Y, 71: X == Y, 72: X != Y,
    99: (X - Y) ** 2,
}.items():  # fmt: skip
    OPERATORS[f"code_{code}"] = op(code, want, "x", "y")
for code, function in {74: np.sum, 81: np.prod, 82: np.max, 89: np.min}.items():
    OPERATORS[f"code_{code}"] = op(code, function(X, 2), "x", ints(2), options=(27, {}))
OPERATORS |= {
    "not": op(87, X >= Y, "code_58"),
    "and": op(86, X < Y, "code_58", "code_72"),
    "or": op(84, X != Y, "code_58", "code_61"),
    "select": op(123, np.minimum(X, Y), "code_58", "x", "y"),
}


def run_litert(path, inputs):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=kernels)
    for port in interpreter.get_input_details():
        interpreter.resize_tensor_input(port["index"], inputs[port["name"]].shape)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    return {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}


def run_with_free_batch(path, inputs):
    shapes = [f"--shape={name}={'x'.join(map(str, ['?', *array.shape[1:]]))}" for name, array in inputs.items()]
    execute("ingot", "build", path, *shapes, "-o", path.with_suffix(".ingot"))
    return run_model(path.with_suffix(".ingot"), inputs)


def write_operators(path, names):
    """The named operators, and those that they read."""
    model = Tflite()
    numbers = {name: [model.tensor(name, array)] for name, array in INPUTS.items()}

    def results_of(name):
        if name not in numbers:
            code, inputs, options, wants = OPERATORS[name]
            sources = [results_of(source)[0] if isinstance(source, str) else source for source in inputs]
            numbers[name] = [model.tensor(f"{name}:{i}", want) for i, want in enumerate(wants)]
            model.add(code, sources, numbers[name], options)
        return numbers[name]

    return model.write(path, range(len(INPUTS)), [number for name in names for number in results_of(name)])


@pytest.fixture(scope="module", params=[run_model, run_with_free_batch, run_litert])
def results(request, tmp_path_factory):
    return request.param(write_operators(tmp_path_factory.mktemp("tflite") / "all.tflite", OPERATORS), INPUTS)


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(results, name):
    for number, want in enumerate(OPERATORS[name][-1]):
        assert results[f"{name}:{number}"].dtype == want.dtype
        assert_close(results[f"{name}:{number}"], want)


@pytest.mark.parametrize("bound", [0, 0.3])
def test_an_lstm_matches_litert(tmp_path, bound):
    model, steps, state = Tflite(), X[:, :, 0].copy(), np.zeros((2, 3), f32)
    x, y = model.tensor("x", steps), model.tensor("y", np.zeros((2, 6, 3), f32))
    states = [model.tensor(name, state) for name in ("hidden", "memory")]
    for number in states:
        model.tensors[number][5] = YES  # is_variable
    weights = [seeded(*shape, seed=gate) / 2 for shape in [(3, 8), (3, 3), (3,)] for gate in range(4)]
    inputs = [x, *weights[:8], -1, -1, -1, *weights[8:], -1, -1, *states, -1, -1, -1, -1]
    model.add(44, inputs, [y], (71, {0: i8(4), 1: f32(bound)}))
    path = model.write(tmp_path / "m.tflite", [x], [y])
    assert_close(run_model(path, {"x": steps})["y"], run_litert(path, {"x": steps})["y"])


def test_half_weights_and_another_batch(tmp_path):
    model = Tflite()
    x, w = model.tensor("x", X[:1]), model.tensor("w", W)
    y, flat = model.tensor("y", CONV[:1]), model.tensor("flat", CONV[:1].reshape(1, -1))
    model.add(6, [np.float16(W)], [w])
    model.add(3, [x, w, B], [y], CONV_OPTIONS)
    model.add(22, [y, ints(1, 60)], [flat])
    got = run_with_free_batch(model.write(tmp_path / "m.tflite", [x], [flat]), {"x": X})["flat"]
    assert_close(got, CONV.clip(0, 6).reshape(2, -1), 1e-3)  # float16 keeps 11 bits of each weight


@pytest.mark.parametrize("run", [run_model, run_litert])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_layers(tmp_path, dtype, run):
    """uint8 weights have one scale and a zero point; int8 weights have a scale for each channel."""
    limits = np.iinfo(dtype)
    model = Tflite()

    def quantized(real, scale, zero):
        stored = (np.round(real / scale) + zero).clip(limits.min, limits.max)
        return stored.astype(dtype), (stored - zero) * scale

    def activation(name, real, scale, zero):
        stored, rounded = quantized(real, scale, limits.min + zero)
        wants[name] = stored
        return model.tensor(name, stored, scale=scale, zero=limits.min + zero), rounded

    def parameters(name, real, bias, input_scale):
        scale, zero = (np.full(5, 0.01), 120) if dtype == np.uint8 else (np.linspace(0.008, 0.016, 5), 0)
        stored, rounded = quantized(real, scale.reshape([5] + [1] * (real.ndim - 1)), zero)
        steps = i32(np.round(bias / scale / input_scale))
        listed = scale[:1] if dtype == np.uint8 else scale
        numbers = [
            model.tensor(name, stored, True, listed, zero),
            model.tensor(f"{name}/b", steps, True, listed * input_scale),
        ]
        return numbers, rounded, steps * scale * input_scale

    wants = {}
    x, real = activation("x", X, 0.04, 110)
    numbers, w, b = parameters("w", W, B, 0.04)
    real = interleaved(plain.conv(planar(real), planar(w), (2, 1), plain.same_pads(P, (3, 2), (2, 1)))) + b
    conv, real = activation("conv", real.clip(0, 6), 6 / 255, 0)
    model.add(3, [x, *numbers], [conv], CONV_OPTIONS)
    total, _ = activation("total", real + real, 0.07, 9)
    model.add(0, [conv, conv], [total], (11, {}))
    numbers, w, b = parameters("v", seeded(5, 60), B, 6 / 255)
    dense, real = activation("dense", real.reshape(2, -1) @ w.T + b, 0.5, 128)
    model.add(9, [conv, *numbers], [dense], (8, {}))
    floats = model.tensor("floats", f32(real))
    model.add(6, [dense], [floats])

    got = run(model.write(tmp_path / "m.tflite", [x], [conv, total, dense, floats]), {"x": wants.pop("x")})
    for name, want in wants.items():
        assert got[name].dtype == dtype
        assert np.abs(i32(got[name]) - want).max() <= 1, name  # ties may round either way
    assert_close(got["floats"], (i32(got["dense"]) - limits.min - 128) * 0.5)


@pytest.mark.parametrize("run", [run_model, run_litert])
def test_weights_that_tensorflow_1_declared_as_unsigned(tmp_path, run):
    weights, rows = i8(127 * seeded(5, 8)), f32(np.round(127 * seeded(2, 8)))
    rows[:, 0] = 127  # so that LiteRT, which quantises each row, rounds nothing
    model = Tflite()
    x, y = model.tensor("x", rows), model.tensor("y", seeded(2, 5))
    model.add(9, [x, model.tensor("w", weights.view(np.uint8), True, 0.01), B], [y], (8, {}))
    assert_close(run(model.write(tmp_path / "m.tflite", [x], [y]), {"x": rows})["y"], rows @ weights.T * 0.01 + B)


@pytest.mark.parametrize("run", [run_model, run_litert])
def test_a_bias_has_the_scale_of_the_sums(tmp_path, run):
    pixels, weights, bias = i8(100 * seeded(1, 3, 3, 8)), i8(100 * seeded(5, 1, 1, 8)), i32(9000 * B)
    want = i8(np.round((i32(pixels) @ weights[:, 0, 0].T + bias) * 0.02 * 0.01 / 0.2))
    model = Tflite()
    x, y = model.tensor("x", pixels, scale=0.02), model.tensor("y", want, scale=0.2)
    constants = [model.tensor("w", weights, True, [0.01] * 5), model.tensor("b", bias, True, [1.0] * 5)]
    model.add(3, [x, *constants], [y], (1, {1: i32(1), 2: i32(1)}))
    got = run(model.write(tmp_path / "m.tflite", [x], [y]), {"x": pixels})["y"]
    assert np.abs(i32(got) - want).max() <= 1  # ties may round either way


@pytest.mark.parametrize("run", [run_model, run_litert])
def test_a_reshape_of_a_free_first_axis_keeps_its_target(tmp_path, run):
    model = Tflite()
    x, y = model.tensor("x", seeded(1, 4)), model.tensor("y", seeded(1, 1, 4))
    model.tensors[x][7] = ints(-1, 4)
    model.add(22, [x, ints(1, -1, 4)], [y])
    assert_close(run(model.write(tmp_path / "m.tflite", [x], [y]), {"x": seeded(3, 4)})["y"], seeded(3, 4)[None], 0)


@pytest.mark.parametrize("run", [run_model, run_litert])
def test_moving_and_pooling_rescale_nothing(tmp_path, run):
    stored = i8(100 * seeded(1, 2, 2, 3))
    wants = {"flat": stored.ravel(), "largest": stored.max((1, 2), keepdims=True), "one": stored[0, 0, 0, 0]}
    model = Tflite()
    x, first = model.tensor("x", stored, scale=0.1, zero=3), model.tensor("first", stored[:, :1, :1, :1], scale=0.3)
    flat, largest, one = (model.tensor(name, want, scale=0.2, zero=-7) for name, want in wants.items())
    model.add(22, [x, ints(12)], [flat])
    model.add(17, [x], [largest], (5, {0: VALID, 1: i32(1), 2: i32(1), 3: i32(2), 4: i32(2)}))
    model.add(65, [x, ints(0, 0, 0, 0), ints(1, 1, 1, 1)], [first])
    model.add(22, [first], [one], (17, {0: ints(0)}))  # an old converter's scalar
    got = run(model.write(tmp_path / "m.tflite", [x], [flat, largest, one]), {"x": stored})
    for name, want in wants.items():
        assert_close(got[name], want, 0)


@pytest.mark.parametrize("dtype", [f32, i8, np.uint8])
@pytest.mark.parametrize("signature", [ints(1, 14, 26, 1), ints(1, -1, -1, 1)], ids=["fixed", "free"])
def test_nearest_neighbours_are_those_of_litert(tmp_path, dtype, signature):
    """At these sizes some positions lie on a border between pixels, where rounding decides."""
    inputs = {"x": (100 * np.abs(seeded(1, 14, 26, 1))).astype(dtype)}
    model = Tflite()
    x, outputs = model.tensor("x", inputs["x"]), []
    model.tensors[x][7] = signature
    for size in [(46, 22), (28, 52), (41, 11), (1, 83), (23, 47), (1001, 3)]:
        for grid in [{}, {0: YES}, {1: YES}]:
            outputs.append(model.tensor(f"{size} {grid}", np.zeros((1, *size, 1), dtype)))
            model.add(97, [x, ints(*size)], outputs[-1:], (74, grid))
    path = model.write(tmp_path / "m.tflite", [x], outputs)
    np.testing.assert_equal(run_model(path, inputs), run_litert(path, inputs))


def test_mistakes_are_named(tmp_path):
    model = Tflite()
    x, a, b = (model.tensor(name, X) for name in "xab")
    model.add(16, [x], [a])
    model.add(32, [a], [b], custom=("Mine", b""))
    path = model.write(tmp_path / "m.tflite", [x], [b])
    assert "LSTM ('a'), Mine ('b')" in run_model(path, {"x": X}, status=1)
    path.write_bytes(path.read_bytes()[:300])
    assert "damaged or cut short" in run_model(path, {"x": X}, status=1)

    model.operators, model.codes = [], []
    model.add(19, [a], [b])
    assert "no earlier operator gives it" in run_model(model.write(path, [x], [b]), {"x": X}, status=1)


@pytest.mark.parametrize("run", [run_model, run_litert])
def test_sparse_weights_in_blocks(tmp_path, run):
    dense = seeded(4, 8) * np.kron([[1, 0, 0, 1], [0, 0, 1, 0]], np.ones((2, 2), f32)).astype(f32)
    blocks = dense.reshape(2, 2, 4, 2).swapaxes(1, 2)[[0, 0, 1], [0, 3, 2]]
    model = Tflite()
    x, stored, full = model.tensor("x", dense), model.tensor("stored", blocks, True), model.tensor("full", dense)
    columns = {0: YES, 2: np.uint8(1), 3: {0: ints(0, 2, 3)}, 4: np.uint8(3), 5: {0: np.array([0, 3, 2], np.uint8)}}
    two = {1: i32(2)}
    model.tensors[stored] |= {0: ints(4, 8), 6: {0: ints(0, 1, 2, 3), 1: ints(0, 1), 2: [two, columns, two, two]}}
    y = model.tensor("y", dense)
    model.add(124, [stored], [full])
    model.add(0, [x, full], [y], (11, {}))
    assert_close(run(model.write(tmp_path / "m.tflite", [x], [y]), {"x": dense})["y"], 2 * dense)


def test_mediapipes_transposed_convolution(tmp_path):
    model = Tflite()
    x, y = model.tensor("x", X), model.tensor("y", X)
    model.add(32, [x, SPREADING, B], [y], custom=("Convolution2DTransposeBias", ints(1, 2, 2).tobytes()))
    got = run_model(model.write(tmp_path / "m.tflite", [x], [y]), {"x": X})
    assert_close(got["y"], OPERATORS["transpose_conv"][-1][0])


@pytest.mark.parametrize("run", [run_model, run_litert])
@pytest.mark.parametrize(("regular", "kept"), [(0, [1, 3]), (1, [1, 0, 3])])
def test_detection_postprocess(tmp_path, run, regular, kept):
    """Anchors 0 to 2 overlap. 0 has another class than 1 and 2, and 4 scores too little."""
    anchors = f32([[0.3, 0.3, 0.2, 0.4]] * 3 + [[0.8, 0.7, 0.1, 0.3], [0.1, 0.9, 0.1, 0.1]])
    scores = f32([[[1, 0.7, 0], [0, 0.1, 0.9], [0, 0, 0.8], [0, 0.5, 0.2], [0.9, 0.4, 0]]])
    inputs = {"offsets": seeded(1, 5, 4) / 4, "scores": scores}
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": regular}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    model = Tflite()
    numbers = [model.tensor(name, array) for name, array in inputs.items()]
    outputs = [model.tensor(name, f32([0])) for name in ("boxes", "classes", "best", "count")]
    model.add(32, [*numbers, anchors], outputs, custom=("TFLite_Detection_PostProcess", flexbuffer(options)))
    got = run(model.write(tmp_path / "m.tflite", numbers, outputs), inputs)

    moves = inputs["offsets"][0] / [10, 8, 5, 4]
    centres, halves = anchors[:, :2] + moves[:, :2] * anchors[:, 2:], np.exp(moves[:, 2:]) * anchors[:, 2:] / 2
    assert got["count"].tolist() == [len(kept)]
    assert got["boxes"].shape == (1, 4, 4)
    assert_close(got["boxes"][0, : len(kept)], np.hstack([centres - halves, centres + halves])[kept])
    assert_close(got["best"][0, : len(kept)], scores[0, kept, 1:].max(1))
    assert_close(got["classes"][0, : len(kept)], scores[0, kept, 1:].argmax(1))
