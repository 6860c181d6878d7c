"""Random graphs on the device that INGOT_TEST_DEVICE names, against the reference device without any rewrite.

INGOT_TEST_SEEDS=FIRST:END runs other seeds than the quick share. A few in a thousand of those fail without a fault,
where a Floor or a Sign turns a rounding error into a step.
"""

import os

import numpy as np
import onnx
import pytest
from random_graphs import SPIKE, VALUES, make_case

import ingot
from ingot import ops
from support.programs import DEVICE

SEEDS = range(*map(int, os.environ.get("INGOT_TEST_SEEDS", "0:240").split(":")))
TOLERANCE = 1e-4
# The inputs are disturbed by this much, and an element that then moves is allowed ten times as far.
ROUNDING = 1e-6


def contexts(graph, threads=1):
    engine = ingot.Engine.deserialize(ingot.Engine(graph).serialize())
    reference = ingot.Context(ingot.Engine(graph, optimize=False), "reference")
    return ingot.Context(engine, DEVICE, threads=threads), reference


def disturbed(feed, rng):
    return {
        name: np.asarray(a * (1 + ROUNDING * rng.standard_normal(a.shape)), a.dtype) if a.dtype == np.float32 else a
        for name, a in feed.items()
    }


def without_spike(feed):
    return {name: np.where(np.abs(a) == SPIKE, 0, a) if a.dtype == np.float32 else a for name, a in feed.items()}


def without_subnormals(feed):
    """The CPU's products take them as 0, which a norm after one can make as large a change as any."""
    tiny = np.finfo(np.float32).tiny
    return {name: np.where(np.abs(a) < tiny, 0, a) if a.dtype == np.float32 else a for name, a in feed.items()}


def largest(values):
    return np.abs(values[np.isfinite(values)]).max(initial=0)


def mismatches(got, want, calm, moved, step):
    """Where `got` is wrong. An element that is the same in `calm` takes no tolerance from the spike."""
    if got.dtype.kind != "f":
        return got != want
    got, want = got.astype(np.float64), want.astype(np.float64)
    typical = np.where(want == calm, largest(calm), largest(want)) + 0.01
    allowed = TOLERANCE * (np.abs(want) + typical) + 10 * (moved + np.percentile(moved, 90)) + 1.01 * step
    close = np.isfinite(want) & np.isfinite(got) & (np.abs(got - want) <= allowed)
    return ~(close | (got == want) | np.isnan(got) & np.isnan(want))


@pytest.mark.parametrize("seed", SEEDS)
@np.errstate(all="ignore")
def test_random_graph(tmp_path, seed):
    values = VALUES[seed % len(VALUES)]
    model, feeds, step = make_case(seed, values, wide=seed % 11 == 0)
    onnx.save(model, tmp_path / "model.onnx")
    device, reference = contexts(ingot.import_model(tmp_path / "model.onnx"), 1 + seed % 3)
    rng, results = np.random.default_rng(0), []
    for feed in feeds:
        try:
            wanted = reference.run(feed)
        except ingot.Error:
            # The graph was grown for the first sizes, and later ones need not fit it.
            assert results
            continue
        results.append(device.run(feed))
        others = [reference.run(disturbed(feed, rng)) for _ in range(2)]
        others += [reference.run(without_subnormals(feed))] * (values == "denormal")
        calm = reference.run(without_spike(feed)) if values == "spike" else wanted
        for name, want in wanted.items():
            got = results[-1][name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if not want.size:
                continue
            moved = np.max([np.nan_to_num(np.abs(o[name].astype(float) - want), posinf=0) for o in others], 0)
            wrong = mismatches(got, want, calm[name], moved, step)
            # A quantisation that falls the other way moves a few elements of the next layer by more than a step.
            assert wrong.mean() <= (0.02 if step else 0), f"{name}, {values}: {got[wrong]} for {want[wrong]}"

    # A run on NaN leaves nothing behind in the context's memory.
    device.run({name: np.full_like(a, np.nan) if a.dtype == np.float32 else a for name, a in feeds[0].items()})
    for name, again in device.run(feeds[0]).items():
        assert again.tobytes() == results[0][name].tobytes(), name


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_arithmetic_with_constants_gives_the_bits_of_the_written_graph(seed):
    rng = np.random.default_rng(seed)
    offset = rng.choice([0, 1, 2024, 1.7e9])
    graph = ingot.Graph()
    x = graph.input("x", [None, 4])
    for chain in range(4):
        # A product with an identity is exact, and takes folds.
        y = (ops.matmul(x, np.eye(4, dtype=np.float32)) if chain == 0 else x) - offset
        for kind in rng.choice(["Add", "Sub", "Mul", "Div"], rng.integers(2, 6)):
            constant = np.asarray(rng.choice([3, 10, 13, 0.1, 1.1, 3600, 1e-8, 1e9], [(), 4][rng.integers(2)]), "f")
            (y,) = graph.add(str(kind), [y, graph.constant(constant)])
        graph.output(f"y{chain}", graph.add(str(rng.choice(["Floor", "Ceil"])), [y])[0] if chain < 2 else y)
    feed = {"x": (offset + 10 * np.arange(-200, 200).reshape(-1, 4)).astype(np.float32)}
    got, want = (context.run(feed) for context in contexts(graph))
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], name)
