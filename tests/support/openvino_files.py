"""Small networks in OpenVINO's IR, written by OpenVINO."""

import sys

import numpy as np

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports to no one.
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402


def seeded(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = seeded(2, 4, 6, 5)
ONES, TWOS, f32 = [1, 1], [2, 2], np.float32
LOW = -np.abs(seeded(3, 1, 1, 1))


def attention(x):
    return ops.scaled_dot_product_attention(x, ops.tanh(x), x, causal=True)


def rounded_weights(x):
    weights = ops.fake_quantize(ops.constant(seeded(3, 4, 1, 1)), LOW, -LOW, LOW, -LOW, 255)
    return ops.convolution(x, weights, ONES, [0, 0], [0, 0], ONES)


def packed_weights(x):
    whole = ops.convert(ops.constant(np.uint8(np.abs(seeded(3, 5)) * 80)), f32)
    return ops.matmul(x, ops.multiply(ops.subtract(whole, f32([[100], [90], [0]])), seeded(3, 1)), False, True)


def lstm(x):
    steps, state = ops.reshape(x, [2, 4, 30], False), np.zeros((2, 2, 3), f32)
    weights = [seeded(2, 12, 30) / 4, seeded(2, 12, 3), seeded(2, 12)]
    return ops.lstm_sequence(steps, state, state, np.int32([4, 2]), *weights, 3, "bidirectional").output(0)


LAYERS = {
    "convolution": lambda x: ops.convolution(x, seeded(3, 4, 3, 2), [2, 1], [1, 0], [0, 2], [1, 2]),
    "groups": lambda x: ops.group_convolution(x, seeded(2, 3, 2, 3, 3), TWOS, ONES, ONES, ONES, "same_upper"),
    "transposed": lambda x: ops.convolution_backprop_data(x, seeded(4, 2, 3, 3), TWOS, None, ONES, ONES, ONES),
    "max_pool": lambda x: ops.max_pool(x, TWOS, ONES, [0, 0], [0, 0], TWOS, "ceil").output(0),
    "average_pool": lambda x: ops.avg_pool(x, TWOS, ONES, ONES, [3, 3], False),
    "norm": lambda x: ops.mvn(x, np.int64([2, 3]), True, 1e-3, "inside_sqrt"),
    "group_norm": lambda x: ops.group_normalization(x, seeded(4), seeded(4) + 1, 2, 1e-3),
    "activations": lambda x: ops.prelu(ops.hswish(x) - ops.gelu(x, "tanh") * ops.swish(x), seeded(4)),
    "softmax": lambda x: ops.softmax(ops.matmul(x, x, True, False), 1),
    "reduction": lambda x: ops.reduce_mean(ops.reduce_max(x, [1], True), [-1], False),
    "select": lambda x: ops.select(ops.less(x, f32(0)), ops.clamp(x, -1, 1), ops.power(x, f32(2))),
    "slices": lambda x: ops.strided_slice(
        x, [0, 3, 1], [0, 0, 2], [1, -2, 1], [1, 0, 0], [1, 0, 0], [0] * 3, [0, 0, 1], [0] * 3
    ),
    "pad": lambda x: ops.pad(x, [0, 0, 1, 2], [0, 0, 3, 0], "reflect"),
    "gather": lambda x: ops.gather(ops.transpose(x, [0, 3, 1, 2]), np.int32([[-1, 0]]), 1),
    "pieces": lambda x: ops.concat(ops.variadic_split(x, 2, [1, -1, 2]).outputs()[::-1], 2),
    "sizes": lambda x: ops.broadcast(ops.reshape(x, [0, 0, -1, 1], True), [1, 1, 1, 2], broadcast_spec="BIDIRECTIONAL"),
    "resize": lambda x: ops.interpolate(x, np.int64([9, 7]), "linear_onnx", "sizes", axes=np.int64([2, 3])),
    "top": lambda x: ops.topk(x, 2, 2, "max", "value").output(1),
    "rounding": lambda x: ops.fake_quantize(x, f32(-1), f32(2.1), f32(-1), f32(2.1), 256),
    **{make.__name__: make for make in (attention, rounded_weights, packed_weights, lstm)},
}


def write_layer(path, name, free_batch=False, as_halves=False):
    x = ops.parameter([-1 if free_batch else 2, *X.shape[1:]], f32, name="x")
    model = openvino.Model([ops.result(LAYERS[name](x))], [x])
    model.output().set_names({"y"})
    model.set_rt_info("cat dog", ["model_info", "labels"])
    openvino.save_model(model, path, compress_to_fp16=as_halves)
    return path


def run_in_openvino(path, x):
    return openvino.Core().compile_model(
        path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    )(x)[0]
