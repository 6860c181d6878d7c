"""Tiny ONNX models for the tests of the programs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.programs import ROOT

LENET = ROOT / "demo/lenet.onnx"
DIGITS = ROOT / "demo/digits"
LABELS = ROOT / "demo/lenet.labels"

node = helper.make_node


def write_model(path, nodes, inputs, outputs, constants=None):
    """`inputs` maps each name to a shape, for float32, or to a (type, shape) pair."""

    def port(name, spec):
        dtype, shape = spec if isinstance(spec, tuple) else (np.float32, spec)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, spec) for name, spec in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_identity(path, shape, dtype=np.float32):
    """Gives back its input x as y, so that a test sees what the command fed it."""
    return write_model(path, [node("Identity", ["x"], ["y"])], {"x": (dtype, shape)}, ["y"])


def write_array(path, array):
    np.save(path, array)
    return path


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
