import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ingot
from ingot import ops

RANDOM = np.random.default_rng(1)
X = RANDOM.uniform(0.5, 2, (2, 3, 4, 4)).astype(np.float32)
ROW = RANDOM.uniform(0.5, 2, 4).astype(np.float32)
MATRIX = RANDOM.standard_normal((5, 4), np.float32)
CHANNELS = ROW[:3]
KERNEL = RANDOM.standard_normal((6, 3, 1, 1), np.float32)
SCALE, ZERO = np.array(0.01, np.float32), np.array(3, np.uint8)

# What each builder function gives, by NumPy.
CASES = {
    "arithmetic": (lambda x: -(1 - x) * ROW + 2 / x - x / np.float64(3), -(1 - X) * ROW + 2 / X - X / 3),
    "array first": (lambda x: ROW - x, ROW - X),
    "matmul": (lambda x: x @ MATRIX.T, X @ MATRIX.T),
    "linear": (lambda x: ops.linear(x, MATRIX[:4], ROW), X @ MATRIX[:4].T + ROW),
    "conv": (lambda x: ops.conv(x, KERNEL, strides=(1, 2)), np.einsum("nchw,ocyx->nohw", X[..., ::2], KERNEL)),
    "max_pool": (lambda x: ops.max_pool(x, 2), X.reshape(2, 3, 2, 2, 2, 2).max((3, 5))),
    "average_pool": (lambda x: ops.average_pool(x, (1, 4)), X.mean(3, keepdims=True)),
    "batch_norm": (
        lambda x: ops.batch_norm(x, CHANNELS, CHANNELS * 2, CHANNELS * 3, CHANNELS**2, epsilon=0),
        X - CHANNELS[:, None, None],
    ),
    "softmax": (lambda x: ops.softmax(x, 1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "reduce": (lambda x: ops.reduce(x, "min", [1, 2]), X.min((1, 2))),
    "top_k": (lambda x: ops.top_k(x, 2)[1], np.argsort(-X)[..., :2]),
    "resize": (lambda x: ops.resize(x, [8], "nearest", "half_pixel"), X.repeat(2, 3)),
    "clip": (lambda x: ops.maximum(ops.clip(ops.log(x), 0, 0.5), ROW - 1), np.maximum(np.log(X).clip(0, 0.5), ROW - 1)),
    "moves": (lambda x: ops.transpose(ops.slice(ops.concat([x, x], 0), 0, 1, 3), [3, 2, 1, 0]), X[::-1].T),
    "cast": (lambda x: ops.cast(x * 9, np.int16), (X * 9).astype(np.int16)),
    "quantize": (lambda x: ops.dequantize(ops.quantize(x, SCALE, ZERO), SCALE, ZERO), np.round(X / SCALE) * SCALE),
    "by name": (lambda x: x.graph.add("ArgMax", [x], axis=1, keep_axes=True)[0], X.argmax(1, keepdims=True)),
}


@pytest.mark.parametrize("case", CASES)
def test_operators_match_numpy(case):
    build, want = CASES[case]
    graph = ingot.Graph()
    graph.output("y", build(graph.input("x", X.shape)))
    got = ingot.Context(ingot.Engine(graph)).run({"x": X})["y"]
    assert got.shape == want.shape
    assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_a_graph_can_be_walked(make_classifier):
    graph = make_classifier()
    first = graph.nodes[0]
    assert (first.name, first.op, first.attributes["pads"]) == ("first", "Conv", [1, 1, 1, 1])
    assert first.inputs[1].constant.shape == (16, 3, 3, 3)
    assert first.outputs[0].shape == [-1, 16, 16, 16]
    assert "y" in graph
    assert graph["y"].producer.name == "head"
    assert graph.inputs[0].producer is None


def test_weights_are_copied():
    graph = ingot.Graph()
    weights = ROW.copy()
    graph.output("y", graph.input("x", [4]) + weights)
    weights[:] = 0
    assert_array_equal(ingot.Context(ingot.Engine(graph)).run({"x": weights})["y"], ROW)


def test_a_mistake_is_reported_at_its_call():
    x = ingot.Graph().input("x", [1, 5, 4, 4])
    with pytest.raises(ingot.Error, match="Conv"):
        ops.conv(x, KERNEL)
    with pytest.raises(ingot.Error, match="'median' is not one of sum, mean"):
        ops.reduce(x, "median", 0)
    with pytest.raises(ingot.Error, match="attribute 'axis' must be"):
        x.graph.add("Softmax", [x], axis={})


def batches(count):
    random = np.random.default_rng(2)
    buffer = np.empty((4, 3, 16, 16), np.float32)
    for _ in range(count):
        yield random.random(dtype=np.float32, out=buffer)


def test_calibration_streams_any_iterable(make_classifier, tmp_path):
    graph = make_classifier()
    calibration = ingot.calibrate(graph, batches(4))
    assert pickle.dumps(ingot.calibrate(graph, [{"x": x.copy()} for x in batches(4)])) == pickle.dumps(calibration)
    calibration.save(tmp_path / "cache")
    assert ingot.Calibration.load(tmp_path / "cache").matches(graph)

    engine = ingot.Engine(ingot.quantize(graph, calibration, method="minmax"), "int8")
    inputs = {"x": next(batches(1))}
    got, want = (ingot.Context(each).run(inputs)["y"] for each in (engine, ingot.Engine(graph)))
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert 0 < error < 0.03
    report = ingot.compare(graph, engine, inputs)
    assert report.outputs["y"] == pytest.approx(error, rel=1e-2)
    assert report.worst(1)[0].own == max(layer.own for layer in report.layers)


def test_an_iterables_exception_reaches_the_caller(make_classifier):
    def failing():
        yield from batches(1)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ingot.calibrate(make_classifier(), failing())
