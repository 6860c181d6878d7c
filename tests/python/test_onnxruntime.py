"""`ingot.onnxruntime`. With ONNX Runtime installed, the tests that take `ort` check themselves against it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ingot.onnxruntime

X = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture(params=["ingot.onnxruntime", "onnxruntime"])
def ort(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def path(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18], producer_name: "maker", metadata_props: ["stride": "32"]>
        network (float[batch,2] x, float[2] w) => (float[batch,2] z, int64[batch,1] a) <float[2] w = {2, -1}> {
            z = Mul(x, w)  a = ArgMin<axis=1>(z) }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_session_describes_and_runs_its_model(ort, path, source):
    session = ort.InferenceSession(source(path), providers=[("CPUExecutionProvider", {})])
    assert [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["batch", 2]),
        ("z", "tensor(float)", ["batch", 2]),
        ("a", "tensor(int64)", ["batch", 1]),
    ]
    about = session.get_modelmeta()
    assert (about.custom_metadata_map, about.producer_name, about.graph_name) == ({"stride": "32"}, "maker", "network")
    assert session.get_providers() == ["CPUExecutionProvider"]
    z, a = session.run(None, {"x": X})
    assert session.run(["a"], {"x": (-X).tolist()})[0].tolist() == [[0]] * 3
    assert z.tolist() == [[2, -2], [6, -4], [10, -6]] and a.tolist() == [[1]] * 3


def test_an_initializer_may_be_given(ort, path):
    session = ort.InferenceSession(path)
    assert [port.name for port in session.get_overridable_initializers()] == ["w"]
    assert_array_equal(session.run(["z"], {"x": X, "w": np.float32([1, 1])})[0], X)
    assert_array_equal(session.run(["z"], {"x": X})[0], X * [2, -1])


def test_bound_memory_is_read_and_written_at_each_run(ort, path):
    session, x, z = ort.InferenceSession(path), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("a")
    for _ in range(2):
        x *= -1
        session.run_with_iobinding(binding)
        assert_array_equal(z, x * [2, -1])
        assert_array_equal(binding.copy_outputs_to_cpu()[1], z.argmin(1)[:, None])
    (value,) = session.run_with_ort_values(["z"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (value.shape(), value.data_type(), value.device_name()) == ([3, 2], "tensor(float)", "cpu")


def test_errors_have_their_usual_types(ort, path):
    errors, session = ort.capi.onnxruntime_pybind11_state, ort.InferenceSession(path)
    for kind, call in [
        (errors.NoSuchFile, lambda: ort.InferenceSession(path.with_name("absent.onnx"))),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(path.read_bytes()[:50])),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.T})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": np.int32(X)})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X, "other": X})),
        (errors.InvalidArgument, lambda: session.run(["other"], {"x": X})),
        (ValueError, lambda: session.run(None, {})),
    ]:
        with pytest.raises(kind):
            call()


def test_a_size_is_fixed_by_its_name(ort, path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [2, 2]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": X})


def test_a_setting_that_could_change_results_is_refused():
    options = ingot.onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.raises(ingot.onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented, match="novelty"):
        options.add_session_config_entry("session.novelty", "1")


def test_an_unchanged_program_runs_on_ingot(tmp_path):
    (tmp_path / "main.py").write_text(
        "import importlib.metadata, sys, onnxruntime\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import Fail\n"
        "print(__name__, onnxruntime.__name__, importlib.metadata.version('onnxruntime'), sys.argv[1:])\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "ingot.onnxruntime", tmp_path / "main.py", "-h", "a b"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (3, "__main__ ingot.onnxruntime 1.32.0 ['-h', 'a b']\n"), done.stderr
