"""Times packages that call ONNX Runtime from start to end, on it and under `python -m ingot.onnxruntime`.

Each job prints its results, and the two must print the same, with numbers within 1e-3 (relative, above 1).
"""

import argparse
import importlib
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
LINES = [line.strip() for line in (ROOT / "LICENSE").read_text().splitlines() if line.strip()]


def page(number: int) -> Image.Image:
    picture = Image.new("RGB", (1000, 500 + 100 * number), "white")
    for row, line in enumerate(LINES[10 * number : 10 * number + 10]):
        ImageDraw.Draw(picture).text((20, 20 + 45 * row), line, "black", ImageFont.load_default(24))
    return picture


def magika(model: str) -> None:
    for result in importlib.import_module("magika").Magika().identify_paths(sorted(ROOT.glob("cli/*.*"))):
        print(result.output.label, result.score)


def rapidocr(model: str) -> None:
    reader = importlib.import_module("rapidocr").RapidOCR()
    for number in range(3):
        result = reader(np.array(page(number)))
        print(*result.txts, *result.scores)


def piper(model: str) -> None:
    package = importlib.import_module("piper")
    without_noise = package.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    for chunk in package.PiperVoice.load(model).synthesize(" ".join(LINES[4:9]), without_noise):
        print(*chunk.audio_float_array[::100])


def ultralytics(model: str) -> None:
    detector = importlib.import_module("ultralytics").YOLO(model, task="detect")
    for number in range(30):
        boxes = detector(page(number % 3), verbose=False)[0].boxes
        print(*np.sort(np.column_stack([boxes.xyxyn, boxes.conf, boxes.cls]), 0).flat)  # Near ties may swap rows.


JOBS = {job.__name__: job for job in (magika, rapidocr, piper, ultralytics)}


def are_same(a: str, b: str) -> bool:
    try:
        return a == b or math.isclose(float(a), float(b), rel_tol=1e-3, abs_tol=1e-3)
    except ValueError:
        return False


def compare(job: str, model: str) -> None:
    times: list[list[float]] = [[], []]
    for _ in range(5):
        printed = []
        for taken, prefix in zip(times, ([], ["-m", "ingot.onnxruntime"]), strict=True):
            start = time.perf_counter()
            command = [sys.executable, *prefix, __file__, job, model, "--once"]
            words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
            taken.append(time.perf_counter() - start)
            printed.append(words)
        if not printed[0] or len(printed[0]) != len(printed[1]) or not all(map(are_same, *printed)):
            sys.exit(f"{job}: the results differ")
    theirs, ours = map(statistics.median, times)
    print(f"{job}: ONNX Runtime {theirs:.2f} s, Ingot {ours:.2f} s, {theirs / ours:.2f}x; {len(words)} words agree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("model", nargs="?", default="", help="piper's voice, or Ultralytics' export")
    parser.add_argument("--once", action="store_true", help="only do the job")
    options = parser.parse_args()
    JOBS[options.job](options.model) if options.once else compare(options.job, options.model)


if __name__ == "__main__":
    main()
