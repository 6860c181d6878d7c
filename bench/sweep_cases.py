"""One small ONNX model for each operator, at the sizes that networks use, and with its awkward attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

Array = np.ndarray[Any, Any]
Maker = Callable[[], Array]
RANDOM = np.random.default_rng(0)


def real(*shape: int, low: float = -1, high: float = 1, dtype: type = np.float32) -> Maker:
    return lambda: RANDOM.uniform(low, high, shape).astype(dtype)


def whole(*shape: int, below: int = 100, least: int = 0, dtype: type = np.int64) -> Maker:
    return lambda: RANDOM.integers(least, below, shape).astype(dtype)


def flags(*shape: int) -> Maker:
    return lambda: RANDOM.random(shape) < 0.5


def listed(*values: float, dtype: type = np.int64) -> Maker:
    return lambda: np.array(values, dtype)


def scalar(value: float, dtype: type = np.int64) -> Maker:
    return lambda: np.array(value, dtype)


def weights(*shape: int) -> Maker:
    bound = float(np.sqrt(3 * shape[0] / np.prod(shape)))
    return real(*shape, low=-bound, high=bound)


def boxes(*shape: int, side: float) -> Maker:
    def make() -> Array:
        corner = RANDOM.uniform(0, 0.7 * side, (*shape, 2))
        return np.concatenate([corner, corner + RANDOM.uniform(0.02, 0.3, corner.shape) * side], -1).astype(np.float32)

    return make


def distinct(rows: int, columns: int) -> Maker:
    return lambda: RANDOM.permutation(rows * columns).reshape(rows, columns).astype(np.float32)


def distinct_places(count: int, rows: int, columns: int) -> Maker:
    return lambda: np.stack(np.divmod(RANDOM.permutation(rows * columns)[:count], columns), -1)


@dataclass
class Case:
    name: str
    nodes: str
    """ONNX text. The last node's results are the outputs."""
    inputs: dict[str, Maker]
    constants: dict[str, Maker] = field(default_factory=dict)
    tolerance: float = 1e-4
    """Of the largest magnitude in an output."""

    def build(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{header} sweep () => () {{ {self.nodes} }}")
        arrays = {name: make() for name, make in self.inputs.items()}
        for name, array in arrays.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(make(), n) for n, make in self.constants.items())
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[-1].output if name)
        return model, arrays


PICTURE = (1, 64, 56, 56)
TOKENS = (8, 128, 256)
VOLUME = (1, 32, 16, 32, 32)
SIGNAL = (1, 128, 4000)


def elementwise() -> Iterator[Case]:
    for op in [
        "Abs",
        "Acos",
        "Asin",
        "Asinh",
        "Atan",
        "Atanh",
        "Ceil",
        "Celu",
        "Cos",
        "Cosh",
        "Elu",
        "Erf",
        "Exp",
        "Floor",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "IsInf",
        "IsNaN",
        "LeakyRelu",
        "Mish",
        "Neg",
        "Reciprocal",
        "Relu",
        "Round",
        "Selu",
        "Sigmoid",
        "Sign",
        "Sin",
        "Sinh",
        "Softplus",
        "Softsign",
        "Tan",
        "Tanh",
    ]:
        yield Case(op, f"y = {op} (x)", {"x": real(*TOKENS, low=-0.99, high=0.99)})
    for op in ["Acosh", "Log", "Sqrt"]:
        yield Case(op, f"y = {op} (x)", {"x": real(*TOKENS, low=1, high=9)})
    pair = {"a": real(*TOKENS, low=0.5, high=2), "b": real(*TOKENS, low=0.5, high=2)}
    for op in ["Add", "Div", "Equal", "Less", "Max", "Mul", "Pow", "PRelu"]:
        yield Case(op, f"y = {op} (a, b)", pair)
    yield Case("Mod", "y = Mod <fmod = 1> (a, b)", pair)
    yield Case("Pow by 3.3", "y = Pow (a, p)", {"a": pair["a"]}, {"p": scalar(3.3, np.float32)})
    yield Case("Mul by planes", "y = Mul (a, b)", {"a": real(*PICTURE), "b": real(64, 1, 1)})
    yield Case("Sub of pairs", "y = Sub (a, b)", {"a": real(300, 1, 2), "b": real(1, 400, 2)})
    yield Case("Where", "y = Where (c, a, b)", {"c": flags(*TOKENS), **pair})
    yield Case("And", "y = And (a, b)", {"a": flags(*TOKENS), "b": flags(*TOKENS)})
    yield Case("Not", "y = Not (a)", {"a": flags(*TOKENS)})
    for dtype in np.int32, np.int64:
        integers = {name: whole(*TOKENS, least=1, dtype=dtype) for name in "ab"}
        for op in ["Add", "BitwiseAnd", "Div", "Equal", "Max", "Mod", "Mul"]:
            yield Case(f"{op} {dtype.__name__}", f"y = {op} (a, b)", integers)
        yield Case(f"Cast {dtype.__name__} to float", "y = Cast <to = 1> (a)", {"a": integers["a"]})
    yield Case("Where int64", "y = Where (c, a, b)", {"c": flags(*TOKENS), **integers})
    yield Case("Cast int64 to int32", "y = Cast <to = 6> (a)", {"a": integers["a"]})
    for name, number in {"uint8": 2, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}.items():
        yield Case(f"Cast to {name}", f"y = Cast <to = {number}> (x)", {"x": real(*TOKENS, low=0, high=200)})
    yield Case("Add float64", "y = Add (a, b)", {name: real(*TOKENS, dtype=np.float64) for name in "ab"})


def convolutions() -> Iterator[Case]:
    def conv(name: str, x: tuple[int, ...], w: tuple[int, ...], settings: str, op: str = "Conv") -> Case:
        return Case(f"{op} {name}", f"y = {op} <{settings}> (x, w)", {"x": real(*x)}, {"w": weights(*w)})

    yield conv("1-D", SIGNAL, (128, 128, 7), "pads = [3, 3]")
    yield conv("1-D dilated", SIGNAL, (128, 128, 3), "pads = [9, 9], dilations = [9]")
    yield conv("1-D of one channel", (1, 1, 64000), (256, 1, 10), "strides = [5]")
    yield conv("1-D to one channel", (1, 32, 32000), (1, 32, 7), "pads = [3, 3]")
    yield conv("1-D depthwise", SIGNAL, (128, 1, 31), "pads = [15, 15], group = 128")
    yield conv("3x3", PICTURE, (64, 64, 3, 3), "pads = [1, 1, 1, 1]")
    yield conv("1x7", PICTURE, (64, 64, 1, 7), "pads = [0, 3, 0, 3]")
    yield conv("in groups", PICTURE, (64, 16, 3, 3), "pads = [1, 1, 1, 1], group = 4")
    yield conv("with a depth multiplier", PICTURE, (128, 1, 3, 3), "pads = [1, 1, 1, 1], group = 64")
    yield conv("to three channels", (1, 32, 128, 128), (3, 32, 3, 3), "pads = [1, 1, 1, 1]")
    yield conv("3-D", VOLUME, (32, 32, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]")
    yield conv("3-D strided", VOLUME, (64, 32, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1], strides = [2, 2, 2]")
    yield conv("3-D dilated", VOLUME, (32, 32, 3, 3, 3), "pads = [2, 2, 2, 2, 2, 2], dilations = [2, 2, 2]")
    yield conv("3-D in time", VOLUME, (64, 32, 3, 1, 1), "pads = [1, 0, 0, 1, 0, 0]")
    yield conv("3-D depthwise", VOLUME, (32, 1, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1], group = 32")
    yield conv("3-D stem", (1, 3, 8, 112, 112), (64, 3, 3, 7, 7), "pads = [1, 3, 3, 1, 3, 3], strides = [1, 2, 2]")
    yield conv("1-D", (1, 256, 200), (256, 128, 16), "pads = [4, 4], strides = [8]", "ConvTranspose")
    yield conv("4x4", PICTURE, (64, 32, 4, 4), "pads = [1, 1, 1, 1], strides = [2, 2]", "ConvTranspose")
    yield conv("3x3", PICTURE, (64, 32, 3, 3), "strides = [2, 2]", "ConvTranspose")
    yield conv("depthwise", PICTURE, (64, 1, 4, 4), "strides = [2, 2], group = 64", "ConvTranspose")
    yield conv("3-D", VOLUME, (32, 16, 2, 2, 2), "strides = [2, 2, 2]", "ConvTranspose")
    yield conv("3-D overlapping", VOLUME, (32, 16, 3, 3, 3), "strides = [2, 2, 2]", "ConvTranspose")
    computed = {"x": real(*PICTURE), "w": weights(64, 64, 3, 3)}
    yield Case("Conv by computed weights", "y = Conv <pads = [1, 1, 1, 1]> (x, w)", computed)
    yield Case("ConvTranspose by computed weights", "y = ConvTranspose <strides = [2, 2]> (x, w)", computed)
    tracked = {"x": real(1, 256, 29, 29), "w": weights(256, 1, 5, 5)}
    yield Case("Conv as correlation", "y = Conv <group = 256> (x, w)", tracked)
    moved = {"x": real(*PICTURE), "o": real(1, 18, 56, 56), "m": real(1, 9, 56, 56)}
    deform = 'y = DeformConv <pads = [1, 1, 1, 1]> (x, w, o, "", m)'
    yield Case("DeformConv", deform, moved, {"w": weights(64, 64, 3, 3)})


def windows() -> Iterator[Case]:
    for op in "MaxPool", "AveragePool":
        for x in SIGNAL, PICTURE, VOLUME:
            axes = len(x) - 2
            settings = f"kernel_shape = {[3] * axes}, strides = {[2] * axes}, pads = {[1] * 2 * axes}"
            yield Case(f"{op} {axes}-D", f"y = {op} <{settings}> (x)", {"x": real(*x)})
    yield Case(
        "MaxPool with indices", "y, i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)", {"x": real(*PICTURE)}
    )
    yield Case("GlobalAveragePool 3-D", "y = GlobalAveragePool (x)", {"x": real(*VOLUME)})
    yield Case("LRN", "y = LRN <size = 5> (x)", {"x": real(*PICTURE)})
    for mode, x in (
        ("nearest", PICTURE),
        ("linear", PICTURE),
        ("cubic", PICTURE),
        ("nearest", SIGNAL),
        ("linear", VOLUME),
    ):
        scales = listed(1, 1, *[2] * (len(x) - 2), dtype=np.float32)
        yield Case(
            f"Resize {mode} {len(x) - 2}-D", f'y = Resize <mode = "{mode}"> (x, "", s)', {"x": real(*x)}, {"s": scales}
        )
    for mode, x, grid in (
        ("linear", PICTURE, (56, 56, 2)),
        ("linear", (1, 3, 256, 256), (256, 256, 2)),
        ("nearest", PICTURE, (56, 56, 2)),
        ("linear", VOLUME, (8, 32, 32, 3)),
    ):
        sampled = {"x": real(*x), "g": real(1, *grid)}
        yield Case(f"GridSample {mode} {x[1]}x{len(x) - 2}-D", f'y = GridSample <mode = "{mode}"> (x, g)', sampled)
    regions = {"x": real(1, 256, 50, 68), "r": boxes(200, side=50), "i": whole(200, below=1)}
    for samples in 2, 0:
        settings = f"output_height = 7, output_width = 7, sampling_ratio = {samples}"
        yield Case(f"RoiAlign of {samples or 'adaptive'} samples", f"y = RoiAlign <{settings}> (x, r, i)", regions)


def products() -> Iterator[Case]:
    yield Case("MatMul", "y = MatMul (x, w)", {"x": real(*TOKENS)}, {"w": weights(256, 256)})
    yield Case("MatMul of one row", "y = MatMul (x, w)", {"x": real(1, 1024)}, {"w": weights(1024, 1024)})
    yield Case("MatMul to one column", "y = MatMul (x, w)", {"x": real(*TOKENS)}, {"w": weights(256, 1)})
    yield Case("MatMul by a vector", "y = MatMul (x, v)", {"x": real(1024, 1024), "v": real(1024)})
    yield Case("MatMul of inputs", "y = MatMul (a, b)", {"a": real(*TOKENS), "b": real(8, 256, 128)})
    yield Case("MatMul of small ones", "y = MatMul (a, b)", {"a": real(20000, 3, 3), "b": real(20000, 3, 3)})
    yield Case("MatMul weights first", "y = MatMul (w, x)", {"x": real(*TOKENS)}, {"w": weights(128, 128)})
    yield Case("MatMul float64", "y = MatMul (a, b)", {name: real(256, 256, dtype=np.float64) for name in "ab"})
    masks = {"a": real(1, 100, 256), "b": real(1, 256, 64, 64)}
    yield Case("Einsum of masks", 'y = Einsum <equation = "bqc,bchw->bqhw"> (a, b)', masks)
    relative = {"a": real(12, 14, 14, 64), "b": real(14, 14, 64)}
    yield Case("Einsum of positions", 'y = Einsum <equation = "bhwc,hkc->bhwk"> (a, b)', relative)
    # A step of rounding may differ, so these are held to less.
    dynamic = "q, s, z = DynamicQuantizeLinear (x) p = {} (q, w, z) f = Cast <to = 1> (p) y = Mul (f, s)"
    for name, op, x, w in (
        ("MatMul", "MatMulInteger", TOKENS, (256, 256)),
        ("Conv", "ConvInteger <pads = [1, 1, 1, 1]>", PICTURE, (64, 64, 3, 3)),
        ("depthwise Conv", "ConvInteger <pads = [1, 1, 1, 1], group = 64>", PICTURE, (64, 1, 3, 3)),
    ):
        constants = {"w": whole(*w, below=64, dtype=np.uint8 if "Conv" in name else np.int8)}
        yield Case(f"Dynamic {name}", dynamic.format(op), {"x": real(*x)}, constants, 1e-2)
    for bits, rows in (4, 1), (4, 128), (8, 1):
        packed = {"w": whole(2048, 32, 4 * bits, below=256, dtype=np.uint8), "s": real(2048 * 32, low=0, high=0.01)}
        node = f"y = com.microsoft.MatMulNBits <K = 1024, N = 2048, bits = {bits}, block_size = 32> (x, w, s)"
        yield Case(f"MatMulNBits {bits} bits, {rows} rows", node, {"x": real(rows, 1024)}, packed)
    scales = {"s": scalar(0.01, np.float32), "z": scalar(3, np.int8)}
    yield Case("QuantizeLinear", "y = QuantizeLinear (x, s, z)", {"x": real(*TOKENS)}, scales, 1e-2)
    yield Case("DequantizeLinear", "y = DequantizeLinear (x, s, z)", {"x": whole(*TOKENS, dtype=np.int8)}, scales)


def sequences() -> Iterator[Case]:
    for op, gates, settings, batch, width in (
        ("LSTM", 4, "", 1, 128),
        ("LSTM", 4, "", 1, 640),
        ("LSTM", 4, ', direction = "bidirectional"', 1, 256),
        ("LSTM", 4, ', direction = "bidirectional"', 32, 256),
        ("LSTM", 4, ", clip = 3.0", 1, 128),
        ("GRU", 3, ", linear_before_reset = 1", 1, 256),
        ("GRU", 3, "", 16, 64),
        ("RNN", 1, "", 4, 256),
    ):
        ways = 2 if "bidi" in settings else 1
        constants = {name: real(ways, gates * width, width, low=-0.05, high=0.05) for name in "wr"}
        name = f"{op} {batch}x{width}{settings}".replace('direction = "bidirectional"', "both ways")
        node = f"y = {op} <hidden_size = {width}{settings}> (x, w, r)"
        yield Case(name, node, {"x": real(100, batch, width)}, constants)
    for lines, length in (256, 512), (64, 400), (1, 65536), (16, 1009):
        yield Case(f"DFT {lines}x{length}", "y = DFT (x)", {"x": real(lines, length, 2)}, tolerance=1e-3)
    for length, hop in (400, 160), (2048, 512):
        constants = {"hop": scalar(hop), "w": real(length)}
        yield Case(f"STFT {length}", "y = STFT (x, hop, w)", {"x": real(1, 80000, 1)}, constants, 1e-3)
    body = """b (int64 i, bool c, float[1, 64] s) => (bool d, float[1, 64] t) {
        d = Identity (c) p = MatMul (s, w) q = Add (p, x) t = Sigmoid (q) }"""
    # Tanh would make it chaotic, and no two precisions would agree.
    constants = {"n": scalar(1000), "go": scalar(True, np.bool_), "w": weights(64, 64)}
    yield Case("Loop of 1000 steps", f"y = Loop <body = {body}> (n, go, x)", {"x": real(1, 64)}, constants, 1e-2)


def reductions() -> Iterator[Case]:
    x = {"x": real(*TOKENS)}
    for op in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL2", "ReduceLogSumExp"]:
        for axes in (2,), (1,), (0, 2), (0, 1, 2):
            yield Case(f"{op} {list(axes)}", f"y = {op} (x, a)", x, {"a": listed(*axes)}, 1e-3)
    yield Case("ReduceSum of triples", "y = ReduceSum (x, a)", {"x": real(80000, 3)}, {"a": listed(1)})
    yield Case("ReduceSum int64", "y = ReduceSum (x, a)", {"x": whole(*TOKENS)}, {"a": listed(2)})
    for axis in 2, 1:
        for op in ["Softmax", "LogSoftmax", "ArgMax", "LpNormalization"]:
            yield Case(f"{op} {axis}", f"y = {op} <axis = {axis}> (x)", x)
        yield Case(f"CumSum {axis}", "y = CumSum (x, a)", x, {"a": scalar(axis)})
    yield Case("Softmax of pairs", "y = Softmax (x)", {"x": real(100000, 2)})
    yield Case("CumSum int64", "y = CumSum (x, a)", {"x": whole(*TOKENS)}, {"a": scalar(2)})
    for lines, length, k in (1, 200000, 1000), (1024, 256, 8), (1, 20000, 20000):
        yield Case(f"TopK {k} of {length}", "y, i = TopK (x, k)", {"x": distinct(lines, length)}, {"k": listed(k)})
    yield Case("LayerNormalization", "y = LayerNormalization (x, s, b)", x, {"s": real(256), "b": real(256)})
    per_channel = {"s": real(64), "b": real(64)}
    picture = {"x": real(*PICTURE)}
    yield Case("InstanceNormalization", "y = InstanceNormalization (x, s, b)", picture, per_channel)
    yield Case("GroupNormalization", "y = GroupNormalization <num_groups = 8> (x, s, b)", picture, per_channel)
    stored = per_channel | {"m": real(64), "v": real(64, low=0.5)}
    yield Case("BatchNormalization", "y = BatchNormalization (x, s, b, m, v)", picture, stored)


def movement() -> Iterator[Case]:
    x = {"x": real(*TOKENS)}
    picture = {"x": real(*PICTURE)}
    for order in [0, 2, 1], [1, 0, 2], [2, 1, 0]:
        yield Case(f"Transpose {order}", f"y = Transpose <perm = {order}> (x)", x)
    yield Case("Transpose bytes", "y = Transpose <perm = [2, 0, 1]> (x)", {"x": whole(480, 640, 3, dtype=np.uint8)})
    yield Case("Transpose to planes", "y = Transpose <perm = [2, 0, 1]> (x)", {"x": real(480, 640, 3)})
    yield Case("Concat", "y = Concat <axis = 2> (x, x)", x)
    yield Case("Concat of columns", "y = Concat <axis = 1> (x, x, x, x)", {"x": real(50000, 1)})
    yield Case(
        "Slice in steps",
        "y = Slice (x, b, e, a, s)",
        x,
        {"b": listed(0), "e": listed(256), "a": listed(2), "s": listed(2)},
    )
    yield Case("Expand", "y = Expand (x, s)", {"x": real(8, 128, 1)}, {"s": listed(*TOKENS)})
    yield Case("Tile", "y = Tile (x, r)", x, {"r": listed(1, 2, 2)})
    for mode in "constant", "reflect", "edge":
        yield Case(f"Pad {mode}", f'y = Pad <mode = "{mode}"> (x, p)', picture, {"p": listed(0, 0, 3, 3, 0, 0, 3, 3)})
    yield Case("DepthToSpace", 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)', picture)
    yield Case("SpaceToDepth", "y = SpaceToDepth <blocksize = 2> (x)", picture)
    yield Case("Trilu", "y = Trilu (x)", x)
    yield Case(
        "OneHot", "y = OneHot (i, d, v)", {"i": whole(2048)}, {"d": scalar(100), "v": listed(0, 1, dtype=np.float32)}
    )
    yield Case("Gather rows", "y = Gather (t, i)", {"i": whole(1024, below=30000)}, {"t": real(30000, 256)})
    yield Case("Gather columns", "y = Gather <axis = 2> (x, i)", x | {"i": whole(200, below=256)})
    for axis in 1, 2:
        picked = x | {"i": whole(*TOKENS, below=128)}
        yield Case(f"GatherElements {axis}", f"y = GatherElements <axis = {axis}> (x, i)", picked)
        node = f'y = ScatterElements <axis = {axis}, reduction = "add"> (x, i, x)'
        yield Case(f"ScatterElements {axis}", node, picked)
    rows = x | {"i": whole(1000, 2, below=8)}
    yield Case("GatherND rows", "y = GatherND (x, i)", rows)
    yield Case("GatherND elements", "y = GatherND (x, i)", x | {"i": whole(50000, 3, below=8)})
    yield Case("ScatterND", "y = ScatterND (x, i, u)", x | {"i": distinct_places(500, 8, 128), "u": real(500, 256)})
    yield Case("NonZero", "y = NonZero (x)", {"x": flags(*TOKENS)})
    yield Case("Compress", "y = Compress <axis = 0> (x, c)", {"x": real(20000, 4), "c": flags(20000)})
    yield Case("Unique", "y = Unique (x)", {"x": whole(50000, below=5000)})
    limits = {"most": listed(1000), "overlap": listed(0.5, dtype=np.float32)}
    for count, classes in (4000, 1), (500, 20):
        scored = {"b": boxes(1, count, side=600), "s": real(1, classes, count, low=0)}
        yield Case(
            f"NonMaxSuppression {classes}x{count}", "y = NonMaxSuppression (b, s, most, overlap)", scored, limits
        )


def all_cases() -> list[Case]:
    kinds = elementwise, convolutions, windows, products, sequences, reductions, movement
    return [case for kind in kinds for case in kind()]
