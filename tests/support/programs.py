"""Runs the built programs on the device that INGOT_TEST_DEVICE names, with fallback off."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
INGOT = Path(os.environ.get("INGOT_BIN", ROOT / "build/bin/ingot")).resolve()
DEVICE = os.environ.get("INGOT_TEST_DEVICE", "cpu")


def shared(relative):
    """A path in the third-party data. Skips the test if it is not there."""
    path = Path(os.environ.get("INGOT_TEST_DATA", ROOT.parent / "shared"), relative).resolve()
    if not path.exists():
        pytest.skip(f"needs {relative} in INGOT_TEST_DATA")
    return path


def execute(program, *arguments, status=0, cwd=None):
    command = [INGOT.with_name(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=cwd, timeout=600, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def application(name, *arguments, **options):
    return execute(f"ingot-{name}", *arguments, "--device", DEVICE, "--no-fallback", **options)


def assert_keeps_its_inputs(folder, program, *arguments):
    """The program, run in `folder`, refuses to replace an input, and writes nothing."""

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    assert "must not be replaced" in execute(program, *arguments, status=1, cwd=folder).stderr
    assert contents() == before


def run_model(model, inputs, *arguments, outputs=(), device=DEVICE, status=0, fallback=False):
    """The outputs of `ingot run` by name; its message if it is expected to fail."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "run",
            model,
            *arguments,
            "--device",
            device,
            "--save",
            folder,
            *([] if fallback else ["--no-fallback"]),
        ]
        for number, (name, array) in enumerate(inputs.items()):
            np.save(f"{folder}/input{number}.npy", array)
            command += ["--input", f"{name}={folder}/input{number}.npy"]
        for name in outputs:
            command += ["--output", name]
        done = execute("ingot", *command, status=status)
        if status:
            return done.stderr
        names = json.loads(Path(folder, "outputs.json").read_text())
        return {name: np.load(f"{folder}/{number}.npy") for number, name in enumerate(names)}


def assert_close(got, want, tolerance=1e-5):
    """No element is further off than `tolerance` times the largest magnitude."""
    want = np.asarray(want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=0, atol=tolerance * float(np.abs(want).max()))
