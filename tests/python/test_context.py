import pickle
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ingot

X = np.arange(8, dtype=np.float32).reshape(2, 4)
DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_load_runs_a_saved_engine(affine, tmp_path):
    path = tmp_path / "modèle one.INGOT"
    affine.save(path)
    model = ingot.load(path, device="CPU", precision="fp32", threads=2)
    assert [(port.name, port.dtype, port.shape) for port in model.inputs] == [("x", "float32", [-1, 4])]
    assert_array_equal(model.run({"x": X})["y"], 2 * X + 1)
    with pytest.raises(ingot.Error, match="a built engine takes no"):
        ingot.load(path, outputs=["x"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_every_type_passes(dtype, shape):
    graph = ingot.Graph()
    graph.output("y", graph.input("x", shape, dtype))
    x = np.ones(shape, dtype)
    assert_array_equal(ingot.Context(ingot.Engine(graph)).run({"x": x})["y"], x, strict=True)


def test_arrays_come_in_any_layout(affine):
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 4)
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(2, 4)
    model = ingot.Context(affine)
    for x in [np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], (3, 4)), unaligned, read_only]:
        assert_array_equal(model.run({"x": x})["y"], 2 * x + 1)
    assert_array_equal(model.run({"x": OnlyDLPack(X)})["y"], 2 * X + 1)


def test_outputs_are_new_unless_given(affine):
    model = ingot.Context(affine)
    first = model.run({"x": X})["y"]
    given = np.empty_like(X)
    assert model.run({"x": X + 1}, out={"y": given})["y"] is given
    model.run({"x": X + 2})
    assert_array_equal(first, 2 * X + 1)
    assert_array_equal(given, 2 * X + 3)


def test_no_array_is_kept_after_a_run(affine):
    model = ingot.Context(affine)
    x = X.copy()
    before = sys.getrefcount(x)
    model.run({"x": x})
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ({}, None, "'x' is not given"),
        (X, None, "arrays go by name"),
        ({"z": X}, None, "no input called 'z'"),
        ({"x": X.astype(np.float64)}, None, "float32, but float64"),
        ({"x": X.astype(">f4")}, None, "native byte order"),
        ({"x": X.astype(np.complex64)}, None, "element type"),
        ({"x": X.tolist()}, None, "this list is not"),
        ({"x": X.T}, None, r"\[4, 2\]"),
        ({"x": X}, {"y": np.empty((4, 2), np.float32).T}, "writable, contiguous"),
        ({"x": X}, {"y": np.empty((3, 4), np.float32)}, r"\[3, 4\]"),
        ({"x": X}, {"x": X.copy()}, "no output called 'x'"),
    ],
)
def test_mistakes_are_named(affine, inputs, out, message):
    model = ingot.Context(affine)
    with pytest.raises(ingot.Error, match=message) as caught:
        model.run(inputs, out)
    assert caught.value.code == "invalid_argument"
    assert_array_equal(model.run({"x": X})["y"], 2 * X + 1)


def test_engines_contexts_and_errors_pickle(affine, tmp_path):
    assert pickle.loads(pickle.dumps(affine)).serialize() == affine.serialize()
    assert_array_equal(pickle.loads(pickle.dumps(ingot.Context(affine, threads=1))).run({"x": X})["y"], 2 * X + 1)
    with pytest.raises(ingot.Error) as caught:
        ingot.load(tmp_path / "absent\udcff.onnx")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy)) == ("io", str(caught.value))


def test_threads_may_share_a_context(affine):
    model = ingot.Context(affine, threads=1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: model.run({"x": X + i})["y"], range(500)))
    assert_array_equal(results, [2 * (X + i) + 1 for i in range(500)])


def test_other_threads_run_during_a_run(make_classifier):
    model = ingot.Context(ingot.Engine(make_classifier()), threads=1)
    inputs = {"x": np.ones((64, 3, 16, 16), np.float32)}
    seen = []
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and seen.append(True))
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only if the lock is given up
    try:
        thread.start()
        go.set()
        assert any(model.run(inputs) and seen for _ in range(1000))
    finally:
        sys.setswitchinterval(usual)
        thread.join()


def test_plans_and_profiles_list_the_layers(make_classifier):
    model = ingot.Context(ingot.Engine(make_classifier()))
    plan = model.prepare({"x": (2, 3, 16, 16)})
    layers = model.profile({"x": np.ones((2, 3, 16, 16), np.float32)}, runs=1)
    assert [layer.kernel for layer in layers] == [layer.kernel for layer in plan.layers]
    assert {"first", "second", "head"} <= {layer.name for layer in layers}


def test_the_command_comes_with_the_package():
    result = subprocess.run([sys.executable, "-m", "ingot", "--version"], capture_output=True, text=True, check=True)
    assert ingot.__version__ in result.stdout


def test_nvrtc_is_found_in_nvidias_wheels(tmp_path):
    libraries = [tmp_path / "nvidia/cu13/lib/libnvrtc.so.13", tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"]
    for library in libraries:
        library.parent.mkdir(parents=True)
        library.touch()
    script = "import ingot, os; print(os.environ['INGOT_PACKAGED_NVRTC'])"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert [path for path in found if path.startswith(str(tmp_path))] == list(map(str, libraries))


def test_running_out_of_memory_is_an_error_that_passes(affine):
    model = ingot.Context(affine, threads=2)
    large = np.zeros((1 << 27, 4), np.float32)
    usual = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + large.nbytes // 2, usual[1]))
    try:
        with pytest.raises(ingot.Error, match="out of host memory") as caught:
            model.run({"x": large})
        assert caught.value.code == "out_of_memory"
        assert_array_equal(model.run({"x": X})["y"], 2 * X + 1)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


def test_memory_that_is_freed_no_longer_counts_against_the_limit(affine):
    model, x = ingot.Context(affine, threads=1), np.zeros((1 << 20, 4), np.float32)
    usual, tight = ingot.limits(), ingot.limits()
    tight.memory_bytes = 4 * x.nbytes
    ingot.set_limits(tight)
    try:
        with pytest.raises(ingot.Error, match="limit of 64"):
            [model.run({"x": x}) for _ in range(5)]
        assert all(model.run({"x": x})["y"][-1, -1] == 1 for _ in range(5))
    finally:
        ingot.set_limits(usual)


def test_queued_runs_refuse_an_unnamed_out(affine):
    with ingot.Executor() as executor:
        for queue in (ingot.Context(affine).enqueue, executor.prepare(affine).submit):
            with pytest.raises(ingot.Error, match="arrays go by name"):
                queue({"x": X}, out=np.empty_like(X))


def test_an_output_that_is_fed_back_stays_in_the_context():
    graph = ingot.Graph()
    total = graph.input("total", [2]) + graph.input("x", [2])
    graph.output("new_total", total)
    graph.output("y", total * 10)
    context = ingot.Context(ingot.Engine(graph))
    context.feed_back("new_total", "total")
    x = np.float32([1, 2])
    assert list(context.run({"x": x, "total": 0 * x})) == ["y"]
    context.release_scratch()
    assert context.profile({"x": x})[0].tier == "tuned"
    y = np.empty(2, np.float32)
    assert list(context.run({"x": x}, out={"y": y})) == ["y"]
    assert (y.tolist(), context.state("new_total").tolist()) == ([20, 40], [2, 4])

    copy = pickle.loads(pickle.dumps(context))
    copy.run({"x": x, "total": x})
    assert copy.run({"x": x})["y"].tolist() == [30, 60]
