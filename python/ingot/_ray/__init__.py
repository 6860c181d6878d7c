"""The commands `ingot-batch` and `ingot-serve`, which scale out on Ray. They need the `ray` extra."""

import argparse
import importlib.util
import signal
import sys
from collections.abc import Callable

import ingot
from ingot import _core

from .cluster import connect
from .predictor import Settings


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


def _parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=description)
    add = parser.add_argument
    add("model", help="an .ingot, .onnx, .prototxt, .uff or .tflite file")
    add("--weights", help="the .caffemodel of a .prototxt")
    add("--device", default="cpu", help="cpu, or cuda for one GPU per worker")
    add("--precision", choices=["fp32", "fp16", "int8"])
    add("--threads", type=_positive, default=1, help="CPU cores per worker (default 1)")
    add("--workers", "--replicas", type=_positive, default=1, help="copies of the model (default 1)")
    add("--batch-size", type=_positive, default=16, help="the most samples in one run (default 16)")
    add("--address", help="the Ray cluster to use; by default a private one is started on this machine")
    add("--mean", type=_numbers, default=[0.0], help="subtracted from pixels of 0 to 255; one, or one per channel")
    add("--scale", type=_numbers, default=[1.0], help="multiplies pixels after that, such as 1/255")
    add("--order", choices=["rgb", "bgr"], default="rgb")
    add("--crop", type=float, help="resize in proportion and keep this share of the centre; by default, stretch")
    add("--top", type=_positive, help="give the best classes of the first output, instead of all outputs in full")
    add("--labels", help="class names, one per line")
    return parser


def _run(parser: argparse.ArgumentParser, work: Callable[[argparse.Namespace, ingot.Engine, Settings], int]) -> int:
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if importlib.util.find_spec("ray") is None:
            raise ingot.Error("Ray is missing: pip install 'ingot-engine[ray]'")
        settings = Settings(
            device="cuda" if options.device.lower() == "gpu" else options.device.lower(),
            precision=options.precision,
            threads=options.threads,
            batch_size=options.batch_size,
            preprocessing={key: getattr(options, key) for key in ("mean", "scale", "order", "crop")},
            top=options.top,
            labels=ingot.read_labels(options.labels) if options.labels else [],
        )
        if settings.device not in ("cpu", "cuda"):
            parser.error("--device is cpu or cuda; Ray chooses each worker's GPU")
        return work(options, ingot.load(options.model, threads=1, weights=options.weights).engine, settings)
    except (ingot.Error, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def batch_command() -> int:
    parser = _parser("ingot-batch", "Runs a model on every picture of a folder, with Ray Data.")
    parser.add_argument("folder", help="of pictures; on a cluster, every node must have it at this path")
    parser.add_argument("-o", "--output", required=True, help="the file to write, with one line of JSON per picture")

    def work(options: argparse.Namespace, engine: ingot.Engine, settings: Settings) -> int:
        paths = ingot.list_pictures(options.folder)
        if not paths:
            raise ingot.Error(f"{options.folder}: there are no pictures in it")
        _core._guard_output(options.output, options.model, [*paths, *filter(None, [options.weights, options.labels])])
        with connect(options.address, options.workers, settings):
            from .batch import write_predictions

            failures = write_predictions(engine, settings, paths, options.output, options.workers)
        print(f"{len(paths)} pictures, of which {failures} failed; results are in {options.output}", file=sys.stderr)
        return 1 if failures else 0

    return _run(parser, work)


def serve_command() -> int:
    parser = _parser("ingot-serve", "Serves a model over HTTP, with Ray Serve.")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default 127.0.0.1)")
    parser.add_argument("--port", type=_positive, default=8000)
    parser.add_argument("--max-request-bytes", type=_positive, default=16 << 20, help="default 16 MiB")

    def work(options: argparse.Namespace, engine: ingot.Engine, settings: Settings) -> int:
        with connect(options.address, options.workers, settings):
            from .service import serve_until_interrupted

            serve_until_interrupted(
                engine, settings, options.workers, options.host, options.port, options.max_request_bytes
            )
        return 0

    return _run(parser, work)
