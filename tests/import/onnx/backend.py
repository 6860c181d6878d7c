"""Runs ONNX's backend node tests through `ingot run`. As a program, it prints each case that does not pass.

python tests/import/onnx/backend.py build/bin/ingot [--device cuda] [PATTERN]
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

# The suite's own runner allows this much for bfloat16, which has 8 bits of precision.
BFLOAT16_TOLERANCE = 2**-6


class RunError(Exception):
    """`ingot run` did not succeed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Outcome:
    kind: Literal["passed", "refused", "failed"]
    detail: str = ""


def run_model(ingot: str, model: Path, inputs: Mapping[str, Any], options: Sequence[str] = ()) -> list[np.ndarray]:
    """The model's outputs, in order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [ingot, "run", str(model), "--save", name, *options]
        for position, (key, value) in enumerate(inputs.items()):
            np.save(folder / f"input{position}.npy", value)
            command += ["--input", f"{key}={folder}/input{position}.npy"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600, check=False)
        if done.returncode:
            raise RunError(done.returncode, done.stderr.strip().replace(f"{model}: ", ""))
        return [np.load(folder / f"{i}.npy") for i, _ in enumerate(json.loads((folder / "outputs.json").read_text()))]


def as_array(value: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def as_npy(value: Any) -> np.ndarray:
    """What stands for a value in a .npy file. For one that cannot be stored, the model is refused anyway."""
    if value is None or isinstance(value, list):
        return np.zeros(())
    array = as_array(value)
    if array.dtype.name.startswith(("bfloat16", "float8", "float4")):
        return array.astype(np.float32)
    if array.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return array.astype(array.dtype.name[:-1] + "8")
    return array if array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf" else np.zeros(())


def difference(got: np.ndarray, expected: Any, case: TestCase) -> str:
    want = as_npy(expected)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        rtol = max(case.rtol, BFLOAT16_TOLERANCE) if as_array(expected).dtype.name == "bfloat16" else case.rtol
        close = np.isclose(got, want, rtol=rtol, atol=case.atol, equal_nan=True)
    else:
        close = got == want
    return (
        "" if close.all() else f"{np.sum(~close)} of {want.size} differ: {got[~close][0]}, expected {want[~close][0]}"
    )


def run_case(ingot: str, case: TestCase, device: str) -> Outcome:
    assert case.model is not None and case.data_sets is not None
    names = [port.name for port in case.model.graph.input]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(case.model.SerializeToString())
        for inputs, expected in case.data_sets:
            feeds = dict(zip(names, map(as_npy, inputs), strict=True))
            try:
                outputs = run_model(ingot, Path(file.name), feeds, ["--device", device, "--threads", "1"])
            except RunError as error:
                refused = error.status == 1 and "supported" in str(error)
                return Outcome("refused" if refused else "failed", f"exit {error.status}: {error}")
            for position, (got, want) in enumerate(zip(outputs, expected, strict=True)):
                if fault := difference(got, want, case):
                    return Outcome("failed", f"output {position}: {fault}")
    return Outcome("passed")


def node_cases(pattern: str) -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        return [case for case in collect_testcases() if re.search(pattern, case.name)]


def run_suite(ingot: str, device: str, pattern: str = "") -> dict[str, Outcome]:
    cases = node_cases(pattern)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = pool.map(lambda case: run_case(ingot, case, device), cases)
        return {case.name: outcome for case, outcome in zip(cases, outcomes, strict=True)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ingot")
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_intermixed_args()
    outcomes = run_suite(arguments.ingot, arguments.device, arguments.pattern)
    for name, outcome in sorted(outcomes.items()):
        if outcome.kind != "passed":
            print(f"{outcome.kind} {name}: {outcome.detail}")
    counts = Counter(outcome.kind for outcome in outcomes.values())
    print(f"Of {len(outcomes)}: {counts['passed']} passed, {counts['refused']} refused, {counts['failed']} failed")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
