"""Brings each network in through ONNX, torch.compile, a .pt2 file and OpenVINO's IR, and times the four in turns."""

import argparse
import copy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ingot
import ingot.torch
import zoo

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402


def from_file(path: Path, inputs: zoo.Inputs) -> Callable[[], Any]:
    context = ingot.load(path, threads=torch.get_num_threads())
    feed = {port.name: tensor.numpy() for port, tensor in zip(context.inputs, inputs, strict=True)}
    names = [port.name for port in context.outputs]
    return lambda: tuple(map(context.run(feed).get, names))


def routes(model: torch.nn.Module, inputs: zoo.Inputs, folder: Path) -> dict[str, Callable[[], Any]]:
    # Exporting hands the weights to NumPy, after which the backend would have to compare them at each call.
    program = torch.export.export(copy.deepcopy(model), inputs)
    torch.export.save(program, folder / "m.pt2")
    torch.onnx.export(program, f=folder / "m.onnx", verbose=False)
    openvino.save_model(openvino.Core().read_model(folder / "m.onnx"), folder / "m.xml", compress_to_fp16=False)
    calls = {kind: from_file(folder / f"m.{kind}", inputs) for kind in ("onnx", "pt2", "xml")}
    return calls | {"compile": partial(torch.compile(model, backend="ingot", fullgraph=True), *inputs)}


def seconds(call: Callable[[], Any]) -> float:
    """The fastest of the calls in 20 ms, or one if that takes longer."""
    times: list[float] = []
    while sum(times) < 0.02:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(zoo.NETWORKS))
    torch.set_grad_enabled(False)
    print("network: ONNX's ms; each route's time over that, and its relative L2 error against PyTorch")
    for name in parser.parse_args().networks:
        torch.compiler.reset()
        model, inputs = zoo.make_model(name), zoo.make_inputs(name, 1)
        wanted = zoo.as_outputs(model(*inputs))
        with tempfile.TemporaryDirectory() as folder:
            calls = routes(model, inputs, Path(folder))
        errors = {
            kind: max(
                np.linalg.norm(np.asarray(got) - want.numpy()) / np.linalg.norm(want)
                for got, want in zip(zoo.as_outputs(call()), wanted, strict=True)
            )
            for kind, call in calls.items()
        }
        rounds = [{kind: seconds(call) for kind, call in calls.items()} for _ in range(7)]
        ratios = {kind: statistics.median(each[kind] / each["onnx"] for each in rounds) for kind in calls}
        cells = [f"{kind} {ratios[kind]:.2f}x {errors[kind]:.0e}" for kind in calls]
        print(f"{name}: {statistics.median(each['onnx'] for each in rounds) * 1e3:.3g};", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
