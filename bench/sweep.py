"""Times each operator by itself beside ONNX Runtime on the CPU, and checks its results against that peer's.

With another --device the peer stays on the CPU, so only Ingot's times and the check mean anything.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import ingot
from sweep_cases import Array, Case, all_cases

CLIFF = 1.5
TURNS = 3


def least_milliseconds(run: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds or (len(times) < 3 and sum(times) < 10 * seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def time_peer(path: Path, inputs: dict[str, Array], arguments: argparse.Namespace) -> tuple[float, dict[str, Array]]:
    """Its threads spin for a while after a run, so the session ends before Ingot's turn."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    return least_milliseconds(lambda: session.run_with_iobinding(binding), arguments.seconds), outputs


def is_close(got: Array, want: Array, tolerance: float) -> bool:
    largest = float(np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0))
    exact = want.dtype.kind != "f" and tolerance < 1e-2
    return np.allclose(got, want, rtol=0, atol=0 if exact else tolerance * largest, equal_nan=True)


def measure(case: Case, path: Path, arguments: argparse.Namespace) -> bool:
    """Prints a row, and says whether it is right and no cliff."""
    model, inputs = case.build()
    onnx.save(model, path)
    peer, want = time_peer(path, inputs, arguments)
    try:
        context = ingot.load(path, arguments.device, threads=arguments.threads)
        got = {name: np.zeros_like(array) for name, array in want.items()}
        context.run(inputs, got)
    except ingot.Error as error:
        print(f"| {case.name} | {error} |")
        return False
    own = least_milliseconds(lambda: context.run(inputs, got), arguments.seconds)
    for _ in range(TURNS - 1):
        peer = min(peer, time_peer(path, inputs, arguments)[0])
        own = min(own, least_milliseconds(lambda: context.run(inputs, got), arguments.seconds))
    is_right = all(is_close(got[name], want[name], case.tolerance) for name in want)
    untuned = {layer.operators for layer in context.profile(inputs, 1) if layer.tier != "tuned"}
    notes = ["WRONG"] * (not is_right) + ["cliff"] * (own > CLIFF * peer) + sorted(untuned)
    print(f"| {case.name} | {own:.3f} | {peer:.3f} | {peer / own:.2f}x | {', '.join(notes)} |", flush=True)
    return is_right and own <= CLIFF * peer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case and engine")
    arguments = parser.parse_args()
    cases = [case for case in all_cases() if re.search(arguments.pattern, case.name)]
    print("| Case | Ingot, ms | ONNX Runtime, ms | Speed | Notes, and untuned layers |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        passed = sum(measure(case, Path(folder) / "model.onnx", arguments) for case in cases)
    print(f"\n{passed} of {len(cases)} are right, and take at most {CLIFF} times the peer's time.")
    return 0 if passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
