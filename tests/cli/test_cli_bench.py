"""ingot bench."""

import json

import numpy as np
import pytest

from support.programs import DEVICE, execute
from support.small_models import DIGITS, LENET, node, write_identity, write_model


def bench(model, *flags):
    return json.loads(execute("ingot", "bench", model, "--device", DEVICE, "--json", "--seconds", 0.02, *flags).stdout)


@pytest.mark.parametrize("flags", [[], ["--executors", 2], ["--executors", 2, "--share-device", "--threads", 1]])
def test_the_promised_figures(flags):
    report = bench(LENET, "--shape", "pixels=3x1x28x28", *flags)
    assert report["shapes"] == {"pixels": [3, 1, 28, 28]}
    assert report["executors"] == (2 if flags else 1)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert min(report["runs_per_second"], report["prepare_ms"], report["host_ms"]) > 0


def test_the_profile_accounts_for_the_arithmetic():
    report = bench(LENET, "--profile")
    multiplies = 24 * 24 * 8 * 25 + 8 * 8 * 16 * 200 + 256 * 64 + 64 * 10
    assert sum(layer["flops"] for layer in report["layers"]) == pytest.approx(2 * multiplies, rel=0.05)
    assert all(layer["kernel"] and layer["ms"] > 0 for layer in report["layers"])
    assert "GFLOP/s" in execute("ingot", "bench", LENET, "--profile", "--seconds", 0).stdout.splitlines()[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int8])
def test_random_inputs_vary(tmp_path, dtype):
    bench(write_identity(tmp_path / "m.onnx", [1000], dtype), "--save", tmp_path)
    assert len(np.unique(np.load(tmp_path / "0.npy"))) > 200


def test_random_indices_stay_inside_the_smallest_table(tmp_path):
    nodes = [
        node("Cast", ["ids"], ["wide"], to=7),
        node("Flatten", ["wide"], ["flat"]),
        node("Gather", ["large", "flat"], ["a"]),
        node("Gather", ["small", "flat"], ["b"], axis=1),
        node("Identity", ["mask"], ["c"]),
    ]
    tables = {"large": np.arange(50, dtype=np.float32), "small": np.zeros((90, 7), np.float32)}
    inputs = {"ids": (np.int32, [4, 100]), "mask": (np.int64, [5])}
    bench(write_model(tmp_path / "m.onnx", nodes, inputs, ["a", "b", "c"], tables), "--save", tmp_path)
    assert np.unique(np.load(tmp_path / "0.npy")).tolist() == list(range(7))
    assert np.load(tmp_path / "2.npy").tolist() == [1] * 5


def test_given_inputs_are_used(tmp_path):
    bench(LENET, "--input", DIGITS, "--save", tmp_path)
    assert np.load(tmp_path / "0.npy").argmax(1).tolist() == list(range(10))


def test_only_a_free_batch_has_a_default(tmp_path):
    assert bench(LENET)["shapes"] == {"pixels": [1, 1, 28, 28]}
    model = write_identity(tmp_path / "m.onnx", ["batch", "length"])
    assert "--shape x=" in execute("ingot", "bench", model, status=1).stderr
    assert bench(model, "--shape", "?x9")["shapes"] == {"x": [1, 9]}
