"""These tests run on an installed `ingot` package, or on BUILD/python of a build with -DINGOT_BUILD_PYTHON=ON."""

import importlib.util

import numpy as np
import pytest

if importlib.util.find_spec("ingot") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def affine():
    """y = 2x + 1, for x of [?, 4]."""
    import ingot

    graph = ingot.Graph()
    graph.output("y", graph.input("x", [None, 4]) * 2 + 1)
    return ingot.Engine(graph)


@pytest.fixture
def lookup():
    """Row `ids` of a table of 10, so that the data can make a run fail."""
    import ingot

    graph = ingot.Graph()
    table = np.arange(20, dtype=np.float32).reshape(10, 2)
    graph.output("rows", ingot.ops.gather(table, graph.input("ids", [None], np.int64)))
    return ingot.Engine(graph)


@pytest.fixture(scope="session")
def make_classifier():
    """Makes the graph of a small network for pictures x of [batch, 3, 16, 16]."""
    import ingot
    from ingot import ops

    def make(batch=None):
        random = np.random.default_rng(0)
        graph = ingot.Graph()
        x = graph.input("x", [batch, 3, 16, 16])
        for name, shape in [("first", (16, 3, 3, 3)), ("second", (16, 16, 3, 3))]:
            graph.begin_layer(name)
            x = ops.max_pool(ops.relu(ops.conv(x, random.standard_normal(shape, np.float32) / 8, pads=1)), 2)
        graph.begin_layer("head")
        graph.output("y", ops.linear(ops.flatten(x), random.standard_normal((10, 256), np.float32) / 16))
        return graph

    return make
