"""The memory and rate of `ingot run` on many pictures and on video, beside decoding alone and running alone."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import ingot
from ingot.__main__ import PROGRAMS


def run(model: Path, source: Path) -> tuple[float, int]:
    """Seconds, and the peak MiB of the command or of its ffmpeg."""
    start = time.perf_counter()
    command = ["time", "-f", "%M", PROGRAMS / "ingot", "run", model, "-i", source, "--top", "1", "--json"]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) >> 10


def rate_alone(model: Path) -> float:
    """Long enough to meet the same neighbours on a shared machine as the stream does."""
    command = [PROGRAMS / "ingot", "bench", model, "--seconds", "15", "--json"]
    return json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)[
        "runs_per_second"
    ]


def sources(pictures: list[str], count: int, folder: Path) -> dict[str, Path]:
    many, video = folder / str(count), folder / f"{count}.mp4"
    many.mkdir()
    for number in range(count):
        os.symlink(os.path.abspath(pictures[number % len(pictures)]), many / f"{number}.jpg")
    pattern = ["-f", "lavfi", "-i", "testsrc2=size=640x480", "-frames:v", str(count), "-preset", "ultrafast"]
    subprocess.run(["ffmpeg", "-v", "error", *pattern, video], check=True)
    return {"pictures": many, "frames": video}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a classifier of one picture")
    parser.add_argument("pictures", help="a folder of JPEG files, which are repeated")
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    (port,) = ingot.load(options.model).inputs
    graph = ingot.Graph()
    graph.output("y", ingot.ops.global_average_pool(graph.input("x", [max(size, 1) for size in port.shape or ()])))
    with tempfile.TemporaryDirectory() as name:
        ingot.Engine(graph).save(trivial := Path(name, "trivial.ingot"))
        few, many = (sources(ingot.list_pictures(options.pictures), n, Path(name)) for n in (100, options.count))
        for kind in many:
            before = rate_alone(options.model)
            seconds, memory = run(options.model, many[kind])
            alone = (before + rate_alone(options.model)) / 2
            print(
                f"{kind}: {options.count / seconds:.1f} a second; decoding alone"
                f" {options.count / run(trivial, many[kind])[0]:.1f}, running alone"
                f" {alone:.1f};"
                f" {memory} MiB, and {run(options.model, few[kind])[1]} for 100"
            )


if __name__ == "__main__":
    main()
