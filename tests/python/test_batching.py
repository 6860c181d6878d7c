"""`Engine.can_batch`, against what batches really give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ingot
from ingot import ops

WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)


def op(name, *inputs, **attributes):
    graph = next(x.graph for x in inputs if isinstance(x, ingot.Value))
    values = [x if x is None or isinstance(x, ingot.Value) else graph.constant(np.asarray(x)) for x in inputs]
    return graph.add(name, values, **attributes)[0]


def count(x):
    return op("Gather", op("Shape", x), [0])


def places(x):
    return op("Range", 0, op("Gather", op("Shape", x), 0), 1)


def swap(x, *permutation):
    return op("Transpose", x, permutation=list(permutation))


def attention_with_heads_in_the_batch(x):
    heads = swap(op("Reshape", swap(x, 1, 0, 2), [4, -1, 2]), 1, 0, 2)
    mixed = op("MatMul", op("Softmax", op("MatMul", heads, swap(heads, 0, 2, 1))), heads)
    return swap(op("Reshape", swap(mixed, 1, 0, 2), [4, -1, 4]), 1, 0, 2)


def with_class_token(x, token):
    return op("Concat", op("Expand", token, op("Concat", count(x), [1, 4])), x, axis=1)


def dequantized(x):
    return op("Dequantize", x.graph.constant(np.int8([[[1, 2, 3, 4]]])), np.float32(0.5))


def flat_lookup(x, rows):
    return op("Gather", op("Reshape", x, [-1]), op("Add", op("Unsqueeze", rows * 16, [1]), [[3, 1]]))


# Each takes x of [batch, 4, 4].
INDEPENDENT = {
    "layer norm and products": lambda x: op("MatMul", WEIGHTS, op("MatMul", op("LayerNorm", x), WEIGHTS)),
    "rows in the batch axis": lambda x: op("Reshape", op("MatMul", op("Reshape", x, [-1, 4]), WEIGHTS), [-1, 16]),
    "heads in the batch axis": attention_with_heads_in_the_batch,
    "attention": lambda x: op("Attention", x, x, x, WEIGHTS),
    "class token": lambda x: with_class_token(x, WEIGHTS[None, :1]),
    "quantised class token": lambda x: with_class_token(x, dequantized(x)),
    "static scales": lambda x: op("Dequantize", op("Quantize", x, np.float32(0.1), np.int8(0)), np.float32(0.1)),
    "a scale for each sample": lambda x: x / op("Reduce", x, [1, 2], kind="max", keep_axes=1),
    "slice to the batch's size": lambda x: op("Slice", x, [0, 1], op("Concat", count(x), [3])),
    "resize": lambda x: op("Resize", x, None, op("Concat", count(x), [8, 8]), mode="linear"),
    "embedding": lambda x: op("Gather", WEIGHTS, op("ArgMax", x, axis=2)),
    "own elements": lambda x: op("GatherElements", x, op("ArgMax", x, axis=2, keep_axes=1), axis=2),
    "own rows by number": lambda x: flat_lookup(x, places(x)),
    "padding and sums": lambda x: op("CumSum", op("Pad", x, [0, 1, 0, 0, 0, 2]), 1),
}
DEPENDENT = {
    "one scale for all": lambda x: x / op("Reduce", x, kind="max"),
    "softmax": lambda x: op("Softmax", x, axis=0),
    "layer norm": lambda x: op("LayerNorm", x, axis=0),
    "running sum": lambda x: op("CumSum", x, 0),
    "sorting": lambda x: op("TopK", x, count(x), axis=0),
    "reversal": lambda x: op("Slice", x, [-1], [-99], [0], [-1]),
    "shift": lambda x: op("Pad", x, [1, 0, 0, -1, 0, 0]),
    "the first for all": lambda x: x - op("Slice", x, [0], [1]),
    "the first by number": lambda x: flat_lookup(x, places(x) * 0),
    "attention across samples": lambda x: swap(op("Attention", *[swap(x, 1, 0, 2)] * 3), 1, 0, 2),
    "convolution across samples": lambda x: swap(
        op("Conv", swap(x, 1, 2, 0), WEIGHTS[..., None].repeat(3, 2), pads=[1, 1]), 2, 0, 1
    ),
    "scrambling reshape": lambda x: op("Reshape", swap(x, 1, 0, 2), [-1, 16]),
    "two axes of samples": lambda x: op("Reduce", op("Unsqueeze", x, [0]) * op("Unsqueeze", x, [1]), [1]),
    "the batch's size": lambda x: x * op("Cast", count(x), to="float32"),
    "an offset from the size": lambda x: op("Slice", op("Pad", x, [0, 0, 0, 0, 4, 0]), count(x), count(x) + 1, [1]),
    "the place in the batch": lambda x: x + op("Cast", op("Reshape", places(x), [-1, 1, 1]), to="float32"),
}


def engine_of(function, batch=None):
    graph = ingot.Graph()
    graph.output("y", function(graph.input("x", [batch, 4, 4])))
    return ingot.Engine(graph)


def together_and_alone(engine, samples):
    context = ingot.Context(engine, threads=1)
    x = np.random.default_rng(1).standard_normal((samples, 4, 4), np.float32)
    return context.run({"x": x})["y"], np.concatenate([context.run({"x": row[None]})["y"] for row in x])


# Four is also the size of the other axes, which is where samples are easiest to lose.
@pytest.mark.parametrize("samples", [3, 4])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_samples_may_share_a_batch(name, samples):
    engine = engine_of(INDEPENDENT[name])
    assert engine.can_batch(samples)
    assert engine_of(INDEPENDENT[name], samples).can_batch(samples)
    assert_allclose(*together_and_alone(engine, samples), atol=1e-5)


@pytest.mark.parametrize("samples", [3, 4])
@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_samples_may_not(name, samples):
    engine = engine_of(DEPENDENT[name])
    assert not np.allclose(*together_and_alone(engine, samples), atol=1e-3)
    assert not engine.can_batch(samples)
    # A fixed size is the same for every run.
    assert engine_of(DEPENDENT[name], samples).can_batch(samples) == ("size" in name)


def test_random_graphs_that_pass_give_the_lone_results():
    random = np.random.default_rng(2)
    steps = [
        lambda x, _: swap(x, *map(int, random.permutation(3))),
        lambda x, _: op("Reshape", x, random.permutation([-1, *random.choice([2, 4], 2)])),
        lambda x, _: op("Softmax", x, axis=int(random.integers(3))),
        lambda x, _: op("CumSum", x, random.integers(3)),
        lambda x, _: op("Reduce", x, [random.integers(3)], keep_axes=1),
        lambda x, _: op("Concat", x, -x, axis=int(random.integers(3))),
        lambda x, _: op("Gather", x, [-1, 0], axis=int(random.integers(3))),
        lambda x, other: op("MatMul", x, other),
        lambda x, other: x * other,
    ]

    def chain(x):
        values = [x]
        for _ in range(4):
            values.append(random.choice(steps)(values[-1], values[random.integers(len(values))]))
        return op("Reshape", values[-1], op("Concat", count(x), [-1]))

    passed = 0
    for _ in range(600):
        try:
            engine = engine_of(chain)
        except ingot.Error:
            continue
        if engine.can_batch(samples := int(random.choice([2, 4]))):
            assert_allclose(*together_and_alone(engine, samples), rtol=1e-4, atol=1e-4)
            passed += 1
    assert passed > 30


def test_networks_for_pictures_pass(make_classifier):
    graph = make_classifier()
    calibration = ingot.calibrate(graph, [np.ones((1, 3, 16, 16), np.float32)])
    assert ingot.Engine(graph).can_batch(16)
    assert ingot.Engine(ingot.quantize(graph, calibration), "int8").can_batch(16)
    assert not ingot.Engine(make_classifier(3)).can_batch(2)


def test_other_free_sizes_must_be_given():
    graph = ingot.Graph()
    graph.output("y", ops.relu(graph.input("x", [None, None])))
    engine = ingot.Engine(graph)
    assert engine.can_batch(2, {"x": [1, 5]})
    with pytest.raises(ingot.Error, match="give it a shape"):
        engine.can_batch(2)
    with pytest.raises(ingot.Error, match="no input called 'z'"):
        engine.can_batch(2, {"z": [1, 5]})
