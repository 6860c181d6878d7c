"""Times each operator by itself on the GPU in FP16, beside PyTorch under autocast. The results are checked on the CPU.

Both read the same tensors on the device. They are replayed as a CUDA graph, unless a size depends on the data;
both then bring their result to the host.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

import ingot
from sweep_cases import Array, Case, all_cases
from sweep_torch import in_pytorch

CLIFF = 2
REPEATS = 8
UNCAPTURED = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique")


@dataclass
class Prepared:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    context: ingot.Context
    want: Array
    is_right: bool


def is_close(got: Array, want: Array) -> bool:
    distance = np.linalg.norm(got.astype(np.float64) - want) if got.shape == want.shape else np.inf
    return bool(distance <= 1e-2 * np.linalg.norm(want.astype(np.float64)) + 1e-30)


def prepare(case: Case, built: tuple[onnx.ModelProto, dict[str, Array]], device: str) -> Prepared:
    model, inputs = built
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        want = ingot.load(file.name, threads=1).run(inputs)["y"]
        context = ingot.load(file.name, device, "fp16")
    return Prepared(case.name, model, inputs, context, want, is_close(context.run(inputs)["y"], want))


def least_microseconds(run: Callable[[], Any], captures: bool) -> float:
    run()
    if captures:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(REPEATS):
                run()
    times = []
    for _ in range(5 if captures else 100):  # The host's copy varies by a tenth.
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        begun = time.perf_counter()
        start.record()
        _ = graph.replay() if captures else run()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / REPEATS if captures else 1e6 * (time.perf_counter() - begun))
    return min(times)


def measure(case: Prepared, device: str) -> bool:
    """Prints a row, and says whether it is right and no cliff."""
    context = case.context
    inputs = {name: torch.tensor(array, device=device) for name, array in case.inputs.items()}
    layers = context.profile(case.inputs, 1)
    captures = not case.name.startswith(UNCAPTURED) and all(layer.kernel != "host" for layer in layers)
    outputs = context.enqueue(inputs) if captures else None
    own = least_microseconds(
        lambda: context.enqueue(inputs, outputs) if captures else context.run(inputs)["y"].cpu(), captures
    )
    notes = ["WRONG"] * (not case.is_right) + sorted({layer.operators for layer in layers if layer.tier != "tuned"})
    try:
        peer = in_pytorch(case.model, inputs)
        notes += ["the peer differs"] * (not is_close(peer().cpu().numpy(), case.want))
        theirs = least_microseconds(peer if captures else lambda: peer().cpu(), captures)
    except NotImplementedError:
        theirs = np.nan
    is_cliff = own > CLIFF * theirs
    notes += ["cliff"] * is_cliff
    print(f"| {case.name} | {own:.1f} | {theirs:.1f} | {theirs / own:.2f}x | {', '.join(notes)} |", flush=True)
    return case.is_right and not is_cliff


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    cases = [case for case in all_cases() if re.search(arguments.pattern, case.name)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(prepare, case, case.build(), arguments.device) for case in cases]
    print("| Case | Ingot, µs | PyTorch, µs | Speed | Notes, and untuned layers |\n|---|---|---|---|---|")
    passed = 0
    for case, job in zip(cases, jobs, strict=True):
        try:
            passed += measure(job.result(), arguments.device)
        except (ingot.Error, RuntimeError) as error:
            print(f"| {case.name} | {str(error).splitlines()[0]} |", flush=True)
    print(f"\n{passed} of {len(cases)} are right, and take at most {CLIFF} times the peer's time.")
    return 0 if passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
