"""Quantises the networks of export_trained.py with each tool's defaults, and scores them against FP32.

    python bench/accuracy/score_trained.py FOLDER [--only NAME...] [--tools ingot nncf onnxruntime] [--device cuda]

Times are medians at batch 1. FP32's results are kept in the folder.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from tasks import Sample, Task, load_task

import ingot

Model = Callable[[Sample], np.ndarray]


def as_model(engine: ingot.Engine, options: argparse.Namespace) -> Model:
    context = ingot.Context(engine, options.device, threads=options.threads)
    return lambda sample: next(iter(context.run(sample).values()))


def with_ingot(path: Path, task: Task, options: argparse.Namespace) -> Model:
    graph = ingot.import_model(path)
    calibration = ingot.calibrate(graph, task.calibration())
    engine = ingot.Engine(ingot.quantize(graph, calibration), "int8")
    calibration.save(path.with_suffix(".calibration"))
    return as_model(engine, options)


def with_nncf(path: Path, task: Task, _: argparse.Namespace) -> Model:
    import nncf
    import openvino

    quantized = nncf.quantize(openvino.Core().read_model(path), nncf.Dataset(list(task.calibration())))
    compiled = openvino.compile_model(quantized, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda sample: compiled(sample)[0]


def with_onnxruntime(path: Path, task: Task, _: argparse.Namespace) -> Model:
    import onnxruntime
    from onnxruntime import quantization

    samples = task.calibration()

    class Feed(quantization.CalibrationDataReader):
        def get_next(self) -> Sample | None:
            return next(samples, None)

    with tempfile.TemporaryDirectory() as scratch:
        prepared, quantized = Path(scratch, "prepared.onnx"), Path(scratch, "quantized.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(prepared, quantized, Feed())
        session = onnxruntime.InferenceSession(quantized)
    return lambda sample: session.run(None, sample)[0]


TOOLS = {"ingot": with_ingot, "nncf": with_nncf, "onnxruntime": with_onnxruntime}


def results(model: Model, task: Task) -> np.ndarray:
    return np.concatenate([model(sample) for sample in task.scored()])


def milliseconds(models: list[Model], sample: Sample) -> np.ndarray:
    """The models take turns, so that a busy machine slows them alike."""

    def seconds(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    rounds = [[min(seconds(partial(model, sample)) for _ in range(3)) for model in models] for _ in range(5)]
    return 1000 * np.median(rounds, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["ingot"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()

    for name in options.only or sorted(path.stem for path in options.folder.glob("*.json")):
        path, task = options.folder / f"{name}.onnx", load_task(options.folder / f"{name}.json")
        exact, kept = as_model(ingot.Engine(ingot.import_model(path)), options), path.with_suffix(".fp32.npy")
        if not kept.exists():
            np.save(kept, results(exact, task))
        for tool in options.tools:
            start = time.perf_counter()
            model = TOOLS[tool](path, task, options)
            built = time.perf_counter() - start
            verdict = task.judge(results(model, task), np.load(kept))
            fp32, int8 = milliseconds([exact, model], next(task.scored()))
            print(f"{name}, {tool}: {verdict}; {fp32:.2f} to {int8:.2f} ms; quantised in {built:.0f} s", flush=True)


if __name__ == "__main__":
    main()
