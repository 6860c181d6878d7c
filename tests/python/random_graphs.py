"""Seeded random ONNX graphs, and inputs for them with hostile values."""

import numpy as np
import onnx
import random_layers as layers
from onnx import TensorProto as T
from onnx import helper, numpy_helper

OPSET = 21
F32 = np.float32
SPIKE = 1e7
VALUES = ["plain", "nan", "inf", "spike", "offset", "denormal", "large", "zeros"]


class Builder:
    """Grows a graph. It knows each tensor's shape in the first run, and which of its axes are free."""

    def __init__(self, rng, wide):
        self.rng, self.wide, self.nodes, self.constants, self.inputs = rng, wide, [], {}, {}
        self.concrete, self.symbolic, self.sizes, self.pool, self.step = {}, {}, {}, [], 0.0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, p):
        return self.rng.random() < p

    def input(self, dims, dtype=F32, make=None):
        """`dims` holds sizes and names of free sizes. `make(rng, shape)` gives values other than the usual floats."""
        name = f"x{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs[name] = (dims, dtype, make)
        self.symbolic[name] = helper.make_tensor_type_proto(kind, dims)
        self.concrete[name] = helper.make_tensor_type_proto(kind, [self.sizes.get(d, d) for d in dims])
        return name

    def size(self, name, value, p):
        if not self.chance(p):
            return value
        self.sizes[name] = value
        return name

    def const(self, value, dtype=None):
        array, name = np.asarray(value, dtype), f"c{len(self.constants)}"
        self.constants[name] = tensor = numpy_helper.from_array(array, name)
        self.symbolic[name] = self.concrete[name] = helper.make_tensor_type_proto(tensor.data_type, array.shape)
        return name

    def ints(self, values):
        return self.const(values, np.int64)

    def weights(self, shape, fan=1):
        return self.const(self.rng.standard_normal(shape) / np.sqrt(fan), F32)

    def op(self, kind, *inputs, count=1, **attributes):
        names = [f"t{len(self.nodes)}_{i}" for i in range(count)]
        node = helper.make_node(kind, inputs, names, **attributes)
        schema = onnx.defs.get_schema(kind, OPSET)
        data = {n: self.constants[n] for n in inputs if n in self.constants}
        for types in (self.concrete, self.symbolic):
            types.update(
                onnx.shape_inference.infer_node_outputs(schema, node, {n: types[n] for n in inputs if n}, data)
            )
        for name in names:
            shape = self.shape(name)
            if not self.concrete[name].tensor_type.HasField("shape") or min(shape, default=1) < 1:
                raise ValueError("no shape")
            if np.prod(shape) > 400_000:
                raise ValueError("too large")
        self.nodes.append(node)
        return names[0] if count == 1 else names

    def shape(self, name):
        return [d.dim_value for d in self.concrete[name].tensor_type.shape.dim]

    def fixed(self, name):
        """The shape, with None for free axes."""
        dims = self.symbolic[name].tensor_type.shape.dim
        return [d.dim_value or None for d in dims] if len(dims) else [None] * len(self.shape(name))


def integer_graph(b):
    """Exact arithmetic on integers that floats cannot hold."""
    dtype, top = b.pick((np.int64, 2**26), (np.int64, 2**55), (np.int64, 2**55), (np.int32, 2**26))

    def draw(r, s):
        return r.choice([-1, 1], s) * (top + r.integers(0, 9, s))

    dims = [b.size("n", b.int(1, 5), 0.5), b.int(1, 20), b.int(1, 20)]
    x = b.input(dims, dtype, draw)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def output():
        y = b.input(dims, dtype, draw) if b.chance(0.5) else b.const(draw(b.rng, b.pick([], dims[2:])), dtype)
        small, axis = b.const(b.pick(1, 2, 3, 7, -3), dtype), b.int(0, 2)
        return b.pick(
            lambda: b.op(b.pick("Add", "Sub", "Max", "Min", "Equal", "Greater", "LessOrEqual", "BitwiseXor"), x, y),
            lambda: b.op(b.pick("Mul", "Div", "Mod", "Add"), x, small),
            lambda: b.op("Where", b.op("Less", x, y), x, y),
            lambda: b.op(b.pick("ReduceSum", "ReduceMax", "ReduceMin"), x, b.ints([axis])),
            lambda: b.op(b.pick("ArgMax", "ArgMin"), x, axis=axis),
            lambda: b.op("TopK", x, b.ints([1]), axis=axis, count=2)[b.int(0, 1)],
            lambda: b.op("Clip", x, b.const(-top - 3, dtype), b.const(top + 5, dtype)),
            lambda: b.op("CumSum", x, b.ints(axis)),
            lambda: b.op(b.pick("Abs", "Neg", "Sign"), x),
            lambda: b.op("Pad", x, b.ints([0, 1, 0, 0, 0, 2]), b.const(top + 1, dtype)),
            lambda: b.op("MatMul", x, b.const(b.rng.integers(-1, 2, [dims[2], 3]), dtype)),
            lambda: b.op("Cast", b.op("Cast", x, to=b.pick(T.DOUBLE, T.FLOAT, T.INT64)), to=kind),
        )()

    return [output() for _ in range(4)]


SELDOM = [layers.pool, layers.norm, layers.matmul, layers.reduction, layers.residual]
WITHOUT_CONV = [layers.movement] * 6 + [layers.activation, layers.binary] * 4 + SELDOM * 2
LAYERS = [layers.conv] * 6 + WITHOUT_CONV + [layers.conv_transpose, layers.resize]


def float_graph(b, family):
    n, channels = b.size("n", b.pick(1, 1, 2, 3, 5), 0.5), b.pick(1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 48, 64)
    channels = b.pick(64, 96, 128, 130, 192, 256, 384) if b.wide else channels
    if family == "tokens":
        dims = [n, b.size("s", b.pick(1, 3, 7, 16, 25, 49, 70, 130), 0.5), channels]
        choices = LAYERS[6:] + [layers.attention] * 14 + [layers.matmul] * 5
    else:
        rank = b.pick(1, 2, 2, 2, 2, 2, 3)
        dims = [n, channels] + [b.size(f"d{i}", b.int(1, (90, 34, 8)[rank - 1]), 0.25) for i in range(rank)]
        choices = LAYERS + [layers.quantised] * (25 if family == "qdq" else 0)
    b.pool.append(b.input(dims))
    wanted, done = b.int(1, 7), 0
    for _ in range(60):
        before = len(b.nodes), len(b.pool), dict(b.inputs)
        try:
            x = b.pool[-1] if b.chance(0.85) else b.pick(*b.pool)
            b.pool.append(b.pick(*choices)(b, x))
            done += 1
        except (AssertionError, ValueError, IndexError, onnx.shape_inference.InferenceError):
            del b.nodes[before[0] :], b.pool[before[1] :]
            b.inputs = before[2]
        if done == wanted:
            break
    return [b.pool[-1]] + [t for t in b.pool[1:-1] if b.chance(0.2)]


def floats(rng, shape, values):
    x = np.array(rng.standard_normal(shape), F32)
    if values in ("nan", "inf", "spike"):
        x.reshape(-1)[rng.integers(x.size)] = {"nan": np.nan, "inf": np.inf, "spike": SPIKE}[values] * rng.choice(
            [-1, 1]
        )
    scale = {"denormal": 1e-39, "large": 100, "zeros": 0}.get(values, 1)
    return x * F32(scale) + F32(1000 if values == "offset" else 0)


def make_case(seed, values, wide=False):
    """The model, the sets of inputs, and its quantisation step."""
    b = Builder(np.random.default_rng(seed), wide)
    family = b.pick(*["picture"] * 11, *["tokens"] * 5, *["qdq"] * 3, "integer")
    outputs = list(dict.fromkeys(integer_graph(b) if family == "integer" else float_graph(b, family)))
    needed, nodes = set(outputs), []
    for node in reversed(b.nodes):
        if needed & set(node.output):
            nodes.insert(0, node)
            needed |= set(node.input)
    inputs = {name: spec for name, spec in b.inputs.items() if name in needed}
    graph = helper.make_graph(
        nodes,
        f"seed{seed}",
        [helper.make_value_info(name, b.symbolic[name]) for name in inputs],
        [helper.make_tensor_value_info(name, b.symbolic[name].tensor_type.elem_type, None) for name in outputs],
        [tensor for name, tensor in b.constants.items() if name in needed],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    feeds = []
    for run in range(3 if b.sizes else 1):
        sizes = {name: size + (b.int(0, 6) if run else 0) for name, size in b.sizes.items()}
        feeds.append({})
        for name, (dims, dtype, make) in inputs.items():
            shape = [sizes.get(d, d) for d in dims]
            drawn = make(b.rng, shape) if make else floats(b.rng, shape, values if name == "x0" else "plain")
            feeds[-1][name] = np.array(drawn, dtype)
    return model, feeds, b.step
