"""Measures FP16 and INT8 accuracy through the ingot command, on the folder that prepare.py made. Needs only NumPy.

    python bench/accuracy/measure.py FOLDER [--device cuda] [--ingot build/bin/ingot] [--only fashion uav448]

Prints each figure beside its target, and exits 1 if one is missed. Models that the folder lacks are skipped.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import crops
import numpy as np
from tasks import overlap

Finding = tuple[bool, str]
Argument = str | Path


@dataclass
class Bench:
    command: Path
    device: str
    method: str
    folder: Path
    scratch: Path

    def ingot(self, *arguments: Argument) -> str:
        line: list[Argument] = [self.command, *arguments, "--device", self.device, "--no-fallback"]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        return done.stdout

    def save(self, name: str, array: np.ndarray) -> Path:
        path = self.scratch / f"{name}.npy"
        np.save(path, array.astype(np.float32))
        return path

    def int8(self, calibration: np.ndarray) -> list[Argument]:
        path = self.save("calibration", calibration)
        return ["--precision", "int8", "--calibrate", path, "--calibration-method", self.method]

    def run(self, model: Path, x: np.ndarray, *options: Argument) -> np.ndarray:
        """The first output."""
        self.ingot("run", model, "--input", self.save("x", x), "--save", self.scratch, *options)
        return np.load(self.scratch / "0.npy")


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def fashion(bench: Bench) -> Iterator[Finding]:
    data = np.load(bench.folder / "fashion.npz")

    def correct(*options: Argument) -> int:
        logits = bench.run(bench.folder / "fashion.onnx", data["test"] / 255, *options)
        return int((logits.argmax(1) == data["labels"]).sum())

    per_point = len(data["labels"]) / 100
    exact = correct()
    int8 = [*bench.int8(data["calibration"] / 255), "--calibration-batch-size", "64"]
    for name, got, allowed in (("FP16", correct("--precision", "fp16"), 0.1), ("INT8", correct(*int8), 0.5)):
        text = f"{name} {got / per_point:.2f}%, FP32 {exact / per_point:.2f}% (may lose {allowed})"
        yield exact - got <= allowed * per_point, text


def uav448(bench: Bench) -> Iterator[Finding]:
    picture = np.load(bench.folder / "uav448.npy")[:, :, ::-1] - np.array([104, 117, 123])
    x = picture.transpose(2, 0, 1)[None]
    detect = partial(bench.run, bench.folder / "UAV_448.prototxt", x, "--weights", bench.folder / "UAV_448.caffemodel")
    exact = detect().reshape(-1, 7)
    got = detect(*bench.int8(crops.random_crops([picture], 16, 448, seed=1, least=0.7))).reshape(-1, 7)
    overlaps = [overlap(row[3:], got[got[:, 1] == row[1], 3:]).max(initial=0) for row in exact[exact[:, 2] > 0.7]]
    yield (
        min(overlaps) >= 0.8,
        f"INT8 finds the {len(overlaps)} boxes over 0.7 with IoU {min(overlaps):.3f} or more (0.8)",
    )


def planted(precision: str, max_error: float, bench: Bench) -> Iterator[Finding]:
    data = np.load(bench.folder / "fashion.npz")
    model, x = bench.folder / f"planted_{precision}.onnx", data["test"][:64] / 255
    samples = [*bench.int8(data["calibration"] / 255), "--calibration-batch-size", "64"]
    options: list[Argument] = [*samples, "--max-error", "1e9"] if precision == "int8" else ["--precision", precision]

    report = json.loads(bench.ingot("compare", model, "--input", bench.save("x", x), "--json", *options))
    worst = next(row for row in report["layers"] if row["name"] == report["worst"][0])
    blamed = worst["overflows_in"] or worst["rounded_by"] or worst["name"]
    yield blamed == "planted", f"compare ranks '{worst['name']}' first and blames '{blamed}'"

    exact = bench.run(model, x)
    before = relative_error(bench.run(model, x, *options), exact)
    after = relative_error(
        bench.run(model, x, *samples, "--precision", precision, "--max-error", str(max_error)), exact
    )
    yield after <= max_error, f"--max-error {max_error} takes the held-out error from {before:.3g} to {after:.3g}"


CHECKS: dict[str, tuple[str, Callable[[Bench], Iterator[Finding]]]] = {
    "fashion": ("fashion.onnx", fashion),
    "uav448": ("uav448.npy", uav448),
    "planted_fp16": ("planted_fp16.onnx", partial(planted, "fp16", 0.005)),
    "planted_int8": ("planted_int8.onnx", partial(planted, "int8", 0.05)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--ingot", type=Path, default=Path("build/bin/ingot"))
    parser.add_argument("--method", default="mse", help="the calibration method")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    options = parser.parse_args()

    missed = 0
    for name in options.only:
        needed, check = CHECKS[name]
        if not (options.folder / needed).exists():
            print(f"skip {name}: there is no {needed}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            try:
                findings = list(
                    check(Bench(options.ingot, options.device, options.method, options.folder, Path(scratch)))
                )
            except RuntimeError as error:
                findings = [(False, str(error))]
        for passed, text in findings:
            print(f"{'ok  ' if passed else 'MISS'} {name}: {text}", flush=True)
            missed += not passed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
