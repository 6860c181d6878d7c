"""Layers for random ONNX graphs. Each takes a `Builder` and a float tensor, and returns one.

One that does not fit the tensor raises, and another is tried.
"""

import numpy as np
from onnx import TensorProto as T

F32 = np.float32


def window(b, rank, kernels):
    kernel = [b.pick(*kernels)] * rank if b.chance(0.7) else [b.pick(*kernels) for _ in range(rank)]
    a = {"kernel_shape": kernel}
    if b.chance(0.4):
        a["strides"] = [b.pick(1, 2, 2, 3) for _ in kernel] if b.chance(0.4) else [2] * rank
    if b.chance(0.25):
        a["dilations"] = [b.pick(1, 2, 3) for _ in kernel] if b.chance(0.5) else [2] * rank
    if b.chance(0.15) and "dilations" not in a:
        a["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    elif b.chance(0.8):
        a["pads"] = [k // 2 for k in kernel] * 2 if b.chance(0.6) else [b.int(0, k - 1) for k in kernel * 2]
    return a


def fits(b, x, a):
    """Whether the padded input holds a window. ONNX's shape inference lets some through that it does not."""
    sizes = np.array(b.shape(x)[2:])
    pads = np.reshape(a.get("pads", [0, 0]), (2, -1)).sum(0)
    return all(sizes + pads > (np.array(a["kernel_shape"]) - 1) * a.get("dilations", 1))


def conv_parts(b, x, transposed=False):
    channels, rank = b.fixed(x)[1], len(b.shape(x)) - 2
    assert channels and 1 <= rank <= 3
    groups = b.pick(1, 1, channels, b.pick(*[g for g in range(1, channels + 1) if channels % g == 0]))
    each = (
        b.pick(1, 3, 8, 16, 17, 24, 32, 48, 64)
        if groups == 1
        else b.pick(1, channels // groups, channels // groups, 2, 3)
    )
    each *= 4 if b.wide and groups == 1 else 1
    a = window(b, rank, (1, 1, 2, 3, 3, 3, 4, 5, 7) if rank < 3 else (1, 2, 3)) | {"group": groups}
    assert transposed or fits(b, x, a)
    shape = [channels, each] if transposed else [each * groups, channels // groups]
    return shape + a["kernel_shape"], each * groups, channels // groups * np.prod(a["kernel_shape"]), a


def conv(b, x):
    shape, outputs, fan, a = conv_parts(b, x)
    w = (
        b.input(shape, make=lambda r, s: r.standard_normal(s) / np.sqrt(fan))
        if b.chance(0.03)
        else b.weights(shape, fan)
    )
    return b.op("Conv", x, w, *([b.weights([outputs])] if b.chance(0.7) else []), **a)


def conv_transpose(b, x):
    shape, outputs, fan, a = conv_parts(b, x, True)
    a.pop("auto_pad", None)
    if "strides" in a and b.chance(0.4):
        a["output_padding"] = [b.int(0, s - 1) for s in a["strides"]]
    return b.op("ConvTranspose", x, b.weights(shape, fan), *([b.weights([outputs])] if b.chance(0.6) else []), **a)


def pool(b, x):
    rank = len(b.shape(x)) - 2
    assert 1 <= rank <= 3
    if b.chance(0.15):
        return b.op(b.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    kind = b.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    a = {"kernel_shape": [2] * rank, "strides": [2] * rank} if b.chance(0.3) else window(b, rank, (1, 2, 2, 3, 3, 5))
    if "auto_pad" not in a and "dilations" not in a and b.chance(0.25):
        a["ceil_mode"] = 1
    assert fits(b, x, a | {"pads": [0] * 2 * rank})
    if kind == "AveragePool":
        a["count_include_pad"] = b.int(0, 1)
    y = b.op(kind, x, **a)
    # ONNX's shape inference keeps a last window that starts past the input, which the operator drops.
    starts = (np.array(b.shape(y)[2:]) - 1) * a.get("strides", 1)
    assert all(starts < np.add(b.shape(x)[2:], a.get("pads", [0] * rank)[:rank]))
    return y


def resize(b, x):
    rank = len(b.shape(x))
    assert 3 <= rank <= 5
    mode = b.pick("nearest", "linear", "cubic") if rank == 4 else b.pick("nearest", "linear")
    a = {
        "mode": mode,
        "coordinate_transformation_mode": b.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    }
    if mode == "nearest":
        a["nearest_mode"] = b.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    if all(b.fixed(x)[:2]) and b.chance(0.4):
        return b.op("Resize", x, "", "", b.ints(b.shape(x)[:2] + [b.int(1, 20) for _ in range(rank - 2)]), **a)
    return b.op("Resize", x, "", b.const([1, 1] + [b.pick(0.5, 1, 1.5, 2, 2, 3) for _ in range(rank - 2)], F32), **a)


def norm(b, x):
    fixed = b.fixed(x)
    kind = b.pick("batch", "batch", "instance", "layer", "layer", "pieces", "rms", "group", "lrn", "lp")
    if kind == "layer":
        axis = -b.int(1, min(2, len(fixed)))
        assert all(fixed[axis:])
        return b.op("LayerNormalization", x, b.weights(fixed[axis:]), b.weights(fixed[axis:]), axis=axis)
    if kind in ("pieces", "rms"):
        axes = b.ints([b.pick(-1, -1, b.int(0, len(fixed) - 1))])
        d = x if kind == "rms" else b.op("Sub", x, b.op("ReduceMean", x, axes))
        variance = b.op("ReduceMean", b.op("Pow", d, b.const(2, F32)), axes)
        return b.op("Div", d, b.op("Sqrt", b.op("Add", variance, b.const(1e-5, F32))))
    if kind == "lp":
        return b.op("LpNormalization", x, axis=b.int(0, len(fixed) - 1), p=b.int(1, 2))
    c = fixed[1]
    assert c
    if kind == "batch":
        return b.op("BatchNormalization", x, *[b.weights([c]) for _ in range(3)], b.const(b.rng.random(c) + 0.3, F32))
    assert len(fixed) >= 3
    if kind == "lrn":
        assert len(fixed) == 4
        return b.op("LRN", x, size=b.pick(3, 5), alpha=0.1)
    if kind == "instance":
        return b.op("InstanceNormalization", x, b.weights([c]), b.weights([c]))
    groups = b.pick(*[g for g in range(1, c + 1) if c % g == 0])  # as PyTorch exports GroupNorm
    y = b.op(
        "InstanceNormalization", b.op("Reshape", x, b.ints([0, groups, -1])), b.weights([groups]), b.weights([groups])
    )
    assert all(fixed[1:])
    return b.op("Reshape", y, b.ints([0] + fixed[1:]))


def activation(b, x):
    kind = b.pick(
        *[
            "Relu",
            "Relu",
            "Relu",
            "Sigmoid",
            "Tanh",
            "LeakyRelu",
            "Elu",
            "Selu",
            "Celu",
            "Softplus",
            "Softsign",
            "HardSigmoid",
            "HardSwish",
            "Mish",
            "Erf",
            "Gelu",
            "Abs",
            "Neg",
            "Sin",
            "Cos",
            "Atan",
            "Asinh",
            "Floor",
            "Round",
            "Sign",
            "ThresholdedRelu",
            "Clip",
            "PRelu",
            "silu",
            "gelu",
            "log",
            "sqrt",
            "exp",
            "where",
            "power",
        ]
    )

    def number(value):
        return b.const(value, F32)

    if kind == "Clip":
        return b.op("Clip", x, number(b.pick(0, -1, -0.5)), b.pick("", number(6), number(0.5)))
    if kind == "PRelu":
        return b.op("PRelu", x, operand(b, x, constant=True))
    if kind == "silu":
        return b.op("Mul", x, b.op("Sigmoid", x))
    if kind == "gelu":
        gate = b.op("Add", b.op("Erf", b.op("Div", x, number(2**0.5))), number(1))
        return b.op("Mul", b.op("Mul", x, gate), number(0.5))
    if kind in ("log", "sqrt"):
        return b.op(kind.title(), b.op("Add", b.op("Abs", x), number(b.pick(0.1, 1))))
    if kind == "exp":
        return b.op("Exp", b.op("Min", x, number(3)))
    if kind == "where":
        return b.op(
            "Where", b.op(b.pick("Greater", "LessOrEqual"), x, operand(b, x)), b.pick(x, number(0)), operand(b, x)
        )
    if kind == "power":
        return b.op("Pow", b.op("Add", b.op("Abs", x), number(0.5)), number(b.pick(2, 3, 0.5, -0.5, -1, 1.7)))
    return b.op(kind, x)


def operand(b, x, constant=False):
    """Something that broadcasts to `x`: an earlier tensor, an input or a constant."""
    fixed = b.fixed(x)
    alike = [t for t in b.pool if b.shape(t) == b.shape(x) and b.fixed(t) == fixed]
    if alike and not constant and b.chance(0.5):
        return b.pick(*alike)
    keep = b.pick(0, 0.5, 1, "channel")
    shape = [s if s and (i == 1 if keep == "channel" else b.chance(keep)) else 1 for i, s in enumerate(fixed)]
    while shape and shape[0] == 1 and b.chance(0.6):
        shape.pop(0)
    return b.input(shape) if not constant and b.chance(0.3) else b.weights(shape)


def binary(b, x):
    kind, y = b.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Div", "Sum", "Mean"), operand(b, x)
    if kind == "Div":
        return b.op("Div", x, b.op("Add", b.op("Abs", y), b.const(0.5, F32)))
    return b.op(kind, *((x, y) if b.chance(0.6) else (y, x)))


def residual(b, x):
    c, rank = b.fixed(x)[1], len(b.shape(x)) - 2
    assert c and rank in (1, 2)
    y = x
    for _ in range(b.int(1, 3)):
        k, g = b.pick(1, 3, 3, 5), b.pick(1, c)
        y = b.op(
            "Conv",
            y,
            b.weights([c, c // g] + [k] * rank, c // g * k**rank),
            b.weights([c]),
            group=g,
            pads=[k // 2] * 2 * rank,
        )
        b.pool.append(y)
        y = activation(b, y) if b.chance(0.6) else y
    return b.op("Add", y, x) if b.chance(0.7) else b.op("Concat", x, y, axis=1)


def matmul(b, x):
    fixed, n = b.fixed(x), b.pick(1, 2, 7, 16, 33, 64, 100)
    form = b.pick("dense", "dense", "dense", "gemm", "left", "batched", "self", "vector")
    if form == "self":
        order = list(range(len(fixed) - 2)) + [len(fixed) - 1, len(fixed) - 2]
        return b.op("Mul", b.op("MatMul", x, b.op("Transpose", x, perm=order)), b.const(1 / b.shape(x)[-1], F32))
    if form == "left":
        assert fixed[-2]
        return b.op("MatMul", b.weights([n, fixed[-2]], fixed[-2]), x)
    k = fixed[-1]
    assert k
    if form == "gemm":
        t = b.int(0, 1)
        c = b.weights(b.pick([n], [1, n], [1], []))
        return b.op(
            "Gemm", x, b.weights([n, k] if t else [k, n], k), c, transB=t, alpha=b.pick(1.0, 0.5), beta=b.pick(1.0, 2.0)
        )
    batch = [s if s and b.chance(0.6) else 1 for s in fixed[:-2]] if form == "batched" else []
    shape = [k] if form == "vector" else batch + [k, n]
    w = b.input(shape, make=lambda r, s: r.standard_normal(s) / np.sqrt(k)) if b.chance(0.25) else b.weights(shape, k)
    return b.op("MatMul", x, w)


def attention(b, x):
    fixed = b.fixed(x)
    assert len(fixed) == 3 and fixed[2]
    heads, depth = b.pick(1, 2, 3, 4), b.pick(4, 8, 16, 24, 32, 64)

    def project(order):
        y = b.op("MatMul", x, b.weights([fixed[2], heads * depth], fixed[2]))
        return b.op("Transpose", b.op("Reshape", y, b.ints([0, 0, heads, depth])), perm=order)

    scores = b.op("Mul", b.op("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1])), b.const(depth**-0.5, F32))
    n, s = [d.dim_param or d.dim_value for d in b.symbolic[x].tensor_type.shape.dim[:2]]
    if n and s and b.chance(0.8):
        dims = b.pick([n, 1, 1, s], [n, 1, s, s], [s, s], [1, heads, s, s], [n, 1, s, 1], [s])
        low, all_out = b.pick(-np.inf, -1e4, -1e9, np.finfo(F32).min), b.chance(0.5)

        def hidden(r, shape):
            mask = r.random(shape) < 0.4
            mask[..., 0] = False
            return mask | (r.random([*shape[:-1], 1]) < 0.3) if all_out else mask

        if b.chance(0.7):
            scores = b.op("Add", scores, b.input(dims, make=lambda r, shape: np.where(hidden(r, shape), low, 0)))
        else:
            scores = b.op("Where", b.input(dims, bool, hidden), b.const(low, F32), scores)
    p = b.op("Softmax", scores, axis=-1)
    if b.chance(0.3):
        p = b.op("Where", b.op("IsNaN", p), b.const(0, F32), p)
    y = b.op("Transpose", b.op("MatMul", p, project([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return b.op("Reshape", y, b.ints([0, 0, heads * depth]))


def movement(b, x):
    shape, fixed = b.shape(x), b.fixed(x)
    rank = len(shape)
    axis = b.int(0, rank - 1)
    kind = b.pick(
        *[
            "transpose",
            "transpose",
            "slice",
            "slice",
            "concat",
            "concat",
            "split",
            "pad",
            "reshape",
            "flatten",
            "unsqueeze",
            "gather",
            "tile",
            "expand",
            "shuffle",
            "depth",
            "tokens",
        ]
    )
    if kind == "transpose":
        return b.op("Transpose", x, perm=b.rng.permutation(rank).tolist())
    if kind == "slice":
        step, (lo, hi) = b.pick(1, 1, 1, 2, 3, -1, -2), sorted([b.int(0, shape[axis] - 1), b.int(0, shape[axis] - 1)])
        ends = (lo, b.pick(hi + 1, 2**62)) if step > 0 else (hi, b.pick(lo - 1 - shape[axis], -(2**62)))
        return b.op("Slice", x, *[b.ints([v]) for v in (*ends, axis, step)])
    if kind == "concat":

        def rest(s):
            return s[:axis] + s[axis + 1 :]

        alike = [t for t in b.pool if len(b.shape(t)) == rank and rest(b.shape(t)) == rest(shape)]
        parts = [x, activation(b, x)] + [b.pick(*alike) for _ in range(b.int(0, 2))]
        return b.op("Concat", *[parts[i] for i in b.rng.permutation(len(parts))], axis=axis)
    if kind == "split":
        assert fixed[axis] and shape[axis] > 1
        cut = b.pick(shape[axis] // 2, b.int(1, shape[axis] - 1))
        first, second = b.op("Split", x, b.ints([cut, shape[axis] - cut]), axis=axis, count=2)
        b.pool.append(second)
        return b.op("Concat", activation(b, second), first, axis=axis) if b.chance(0.5) else first
    if kind == "pad":
        mode = b.pick("constant", "constant", "reflect", "edge", "wrap")
        pads = [b.int(0, min(2, s - 1)) if i >= 2 or b.chance(0.15) else 0 for _ in (0, 1) for i, s in enumerate(shape)]
        return b.op("Pad", x, b.ints(pads), b.const(b.pick(0, 0, 1.5), F32), mode=mode)
    if kind == "reshape":
        if b.chance(0.5) or not all(fixed[axis:]):
            return b.op("Reshape", x, b.ints([0] * axis + [-1]))
        f = b.pick(*[g for g in range(1, shape[axis] + 1) if shape[axis] % g == 0])
        return b.op("Reshape", x, b.ints([0] * axis + [f, shape[axis] // f] + shape[axis + 1 :]))
    if kind == "flatten":
        return b.op("Flatten", x, axis=axis)
    if kind == "unsqueeze":
        return b.op("Squeeze", x, b.ints([axis])) if fixed[axis] == 1 else b.op("Unsqueeze", x, b.ints([axis]))
    if kind == "gather":
        assert fixed[axis]
        dims, draw = b.pick([], [1], [5], [2, 3]), lambda r, s: r.integers(-shape[axis], shape[axis], s)
        return b.op(
            "Gather", x, b.input(dims, np.int64, draw) if b.chance(0.5) else b.ints(draw(b.rng, dims)), axis=axis
        )
    if kind == "tile":
        return b.op("Tile", x, b.ints([b.pick(1, 1, 2) for _ in shape]))
    if kind == "expand":
        return b.op("Expand", x, b.ints([3 if s == 1 else 1 for s in fixed]))
    assert rank == 4 and fixed[1]
    if kind == "tokens":
        return b.op("Transpose", b.op("Reshape", x, b.ints([0, 0, -1])), perm=[0, 2, 1])
    assert shape[1] % 4 == 0
    if kind == "depth":
        return b.op("DepthToSpace", x, blocksize=2, mode=b.pick("DCR", "CRD"))
    assert all(fixed[1:])
    y = b.op("Transpose", b.op("Reshape", x, b.ints([0, 2, shape[1] // 2] + shape[2:])), perm=[0, 2, 1, 3, 4])
    return b.op("Reshape", y, b.ints([0] + shape[1:]))


def reduction(b, x):
    rank = len(b.shape(x))
    axis = b.int(-rank, rank - 1)
    kind = b.pick(
        *[
            "Sum",
            "Mean",
            "Mean",
            "Max",
            "Min",
            "L1",
            "L2",
            "LogSumExp",
            "SumSquare",
            "Softmax",
            "Softmax",
            "LogSoftmax",
            "CumSum",
            "TopK",
            "ArgMax",
        ]
    )
    if kind.endswith("Softmax"):
        return b.op(kind, x, axis=axis)
    if kind == "CumSum":
        return b.op(kind, x, b.ints(axis), exclusive=b.int(0, 1), reverse=b.int(0, 1))
    if kind == "TopK":
        return b.op(kind, x, b.ints([b.int(1, min(5, b.shape(x)[axis]))]), axis=axis, largest=b.int(0, 1), count=2)[0]
    if kind == "ArgMax":
        return b.op("Cast", b.op(b.pick("ArgMax", "ArgMin"), x, axis=axis, select_last_index=b.int(0, 1)), to=T.FLOAT)
    axes = b.rng.permutation(rank)[: b.int(1, min(rank, 3))]
    return b.op("Reduce" + kind, x, b.ints(axes), keepdims=int(b.chance(0.7)))


def quantised(b, x):
    """QDQ around a layer. A rounding may fall either way, so the graph's tolerance gains a step."""
    dtype = b.pick(np.uint8, np.int8)

    def qdq(y):
        scale = b.pick(0.02, 0.031, 0.05)
        b.step = max(b.step, scale)
        both = b.const(scale, F32), b.const(b.pick(0, 0, -17, 23, -128) + (128 if dtype == np.uint8 else 0), dtype)
        return b.op("DequantizeLinear", b.op("QuantizeLinear", y, *both), *both), scale

    def table(shape, fan, axis):
        scale = (b.rng.random(b.pick((), shape[axis])) + 0.5) / 74 / np.sqrt(fan)
        q = b.const(b.rng.integers(-127, 128, shape), np.int8)
        return b.op(
            "DequantizeLinear", q, b.const(scale, F32), b.const(np.zeros_like(scale), np.int8), axis=axis
        ), scale

    y, scale = qdq(x)
    for _ in range(b.int(1, 2)):
        kind = b.pick("conv", "conv", "conv", "dense", "add", "other")
        if kind == "conv":
            shape, outputs, fan, a = conv_parts(b, y)
            w, each = table(shape, fan, 0)
            bias = b.op(
                "DequantizeLinear",
                b.const(b.rng.integers(-3000, 3000, outputs), np.int32),
                b.const(each * scale, F32),
                axis=0,
            )
            y = b.op("Conv", y, w, bias, **a)
        elif kind == "dense":
            assert b.fixed(y)[-1]
            y = b.op("MatMul", y, table([b.shape(y)[-1], b.pick(5, 16, 40)], b.shape(y)[-1], 1)[0])
        else:
            y = (
                b.op("Add", y, qdq(operand(b, y))[0])
                if kind == "add"
                else b.pick(pool, movement, activation, resize)(b, y)
            )
        y, scale = qdq(b.op("Relu", y) if b.chance(0.4) else y)
    return y
