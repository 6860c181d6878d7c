"""bench/run.py on the demo's LeNet, given to it as a trained model."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support.programs import ROOT


@pytest.fixture
def benchmark(tmp_path, ingot):
    case = tmp_path / "cases/digits"
    case.mkdir(parents=True)
    shutil.copy(ROOT / "demo/lenet.onnx", case)
    np.save(case / "x.npy", np.random.default_rng(0).uniform(0, 255, (3, 1, 28, 28)).astype(np.float32))
    (case / "case.json").write_text(json.dumps({"model": "lenet.onnx", "inputs": {"pixels": "x.npy"}}))

    def run(*arguments, status=0):
        command = [sys.executable, ROOT / "bench/run.py", "digits", "--ingot", ingot, "--seconds", "0.01"]
        command += ["--rounds", "2", "--cache", tmp_path, "--json", tmp_path / "out.json", *arguments]
        done = subprocess.run(command, env=os.environ | {"INGOT_TEST_DATA": str(tmp_path)}, timeout=300)
        assert done.returncode == status
        return json.loads((tmp_path / "out.json").read_text())["rows"][0]

    return run


def test_the_ratio_is_the_peers_best_round_over_ours(benchmark):
    row = benchmark("--peers", "onnxruntime")
    ours, theirs = (row["results"][name]["rounds_ms"] for name in ["ingot", "onnxruntime"])
    assert len(ours) == len(theirs) == 2
    assert row["correct"]
    assert row["ratio"] == min(theirs) / min(ours)


def test_a_wrong_answer_fails_the_run(benchmark, tmp_path):
    assert benchmark("--peers", "none")["correct"]
    (expected,) = tmp_path.glob("digits-*/*/expected.npz")
    np.savez(expected, np.load(expected)["arr_0"] * 1.001)
    row = benchmark("--peers", "none", status=1)
    assert not row["correct"]
    assert row["results"]["ingot"]["error"] == pytest.approx(1e-3, rel=0.05)


def test_a_failed_build_is_reported(benchmark):
    row = benchmark("--peers", "none", "--ingot-flags=--memory-limit 1", status=1)
    assert "limit" in row["results"]["ingot"]["failure"]
