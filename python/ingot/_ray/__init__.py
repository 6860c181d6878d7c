"""`ingot-batch`, and `ingot-serve --address`, which scale out on Ray. They need the `ray` extra."""

import argparse
import dataclasses
import importlib.util
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import ingot
from ingot import _core

from .cluster import connect
from .predictor import Settings

_PASSED_FLAGS = (
    "--mean", "--scale", "--std", "--order", "--channel-order", "--crop", "--resize", "--interpolation", "--layout",
    "--detector", "--overlap", "--threshold", "--top", "--batch-delay", "--max-queue",
)  # fmt: skip


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _numbers(text: str) -> list[float]:
    """One number or several with commas, each of which may be a fraction such as 1/255."""
    parts = [part.partition("/") for part in text.split(",")]
    if any(slash and float(divisor) == 0 for _, slash, divisor in parts):
        raise argparse.ArgumentTypeError("cannot divide by 0")
    return [float(number) / float(divisor if slash else 1) for number, slash, divisor in parts]


def _parser(name: str, description: str, models: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=description)
    add = parser.add_argument
    add("model", nargs=models, help="an .ingot file, or any model that `ingot` reads")
    add("--weights", help="the .caffemodel of a .prototxt")
    add("--device", default="cpu", help="cpu, or cuda for one GPU per worker")
    add("--precision", choices=["fp32", "fp16", "bf16", "int8"])
    add("--threads", type=_positive, default=1, help="CPU cores per worker (default 1)")
    add("--workers", "--replicas", type=_positive, default=1, help="copies of the model (default 1)")
    add("--batch-size", type=_positive, default=16, help="the most samples in one run (default 16)")
    add("--address", help="the Ray cluster to use; by default a private one is started on this machine")
    add("--labels", help="class names, one per line")
    return parser


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace, work: Callable[[Settings], int]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    device = "cuda" if options.device.lower() == "gpu" else options.device.lower()
    if device not in ("cpu", "cuda"):
        parser.error("--device is cpu or cuda; Ray chooses each worker's GPU")
    try:
        if importlib.util.find_spec("ray") is None:
            raise ingot.Error("Ray is missing: pip install 'ingot-engine[ray]'")
        return work(Settings(device, options.precision, options.threads, options.batch_size))
    except (ingot.Error, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _read_engine(path: str, weights: str | None) -> ingot.Engine:
    return ingot.load(path, threads=1, weights=weights).engine


def batch_command() -> int:
    parser = _parser("ingot-batch", "Runs a model on every picture of a folder, with Ray Data.")
    add = parser.add_argument
    add("--mean", type=_numbers, help="subtracted from pixels of 0 to 255; one, or one per channel")
    add("--scale", type=_numbers, help="multiplies pixels after that, such as 1/255")
    add("--order", choices=["rgb", "bgr"])
    add("--crop", type=float, help="resize in proportion and keep this share of the centre; by default, stretch")
    add("--top", type=_positive, help="give the best classes of the first output, instead of all outputs in full")
    parser.add_argument("folder", help="of pictures; on a cluster, every node must have it at this path")
    parser.add_argument("-o", "--output", required=True, help="the file to write, with one line of JSON per picture")

    options = parser.parse_args()

    def work(settings: Settings) -> int:
        engine = _read_engine(options.model, options.weights)
        given = {
            key: value for key in ("mean", "scale", "order", "crop") if (value := getattr(options, key)) is not None
        }
        labels = ingot.read_labels(options.labels) if options.labels else engine.labels
        settings = dataclasses.replace(settings, preprocessing=given, top=options.top, labels=labels)
        paths = ingot.list_pictures(options.folder)
        if not paths:
            raise ingot.Error(f"{options.folder}: there are no pictures in it")
        _core._guard_output(options.output, options.model, [*paths, *filter(None, [options.weights, options.labels])])
        with connect(options.address, options.workers, settings):
            from .batch import write_predictions

            failures = write_predictions(engine, settings, paths, options.output, options.workers)
        print(f"{len(paths)} pictures, of which {failures} failed; results are in {options.output}", file=sys.stderr)
        return 1 if failures else 0

    return _run(parser, options, work)


def serve_command() -> int:
    parser = _parser("ingot-serve", "Serves models on a Ray cluster. Other flags go to each replica's server.", "+")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default 127.0.0.1)")
    parser.add_argument("--port", type=_positive, default=8000)
    parser.add_argument("--max-request-bytes", type=_positive, default=16 << 20, help="default 16 MiB")
    parser.add_argument("--token-file", help="ask for the bearer token in this file")
    # These take a value, which would otherwise pass for one more model.
    for flag in _PASSED_FLAGS:
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    options, arguments = parser.parse_known_args()
    for flag in (*_PASSED_FLAGS, "--device", "--precision", "--threads", "--batch-size", "--max-request-bytes"):
        if (value := vars(options).get(flag, vars(options).get(flag[2:].replace("-", "_")))) is not None:
            arguments.append(f"{flag}={value}")

    def work(settings: Settings) -> int:
        files = {f"{Path(path).stem}.ingot": _read_engine(path, options.weights).serialize() for path in options.model}
        arguments.extend(f"./{name}" for name in files)
        for flag, path in {"labels": options.labels, "token-file": options.token_file}.items():
            if path:
                files[flag + Path(path).suffix] = Path(path).read_bytes()
                arguments.append(f"--{flag}={flag}{Path(path).suffix}")
        with connect(options.address, options.workers, settings):
            from .service import serve_until_interrupted

            serve_until_interrupted(
                files, arguments, settings, options.workers, options.host, options.port, options.max_request_bytes
            )
        return 0

    return _run(parser, options, work)
