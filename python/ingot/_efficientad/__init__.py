"""The command ingot-train-efficientad."""

import argparse
import importlib.util
import sys

from .._error import Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ingot-train-efficientad", description="Learns what good parts look like.")
    add = parser.add_argument
    add("good", help="a folder of pictures with no defect")
    add("-o", "--output", required=True, help="the engine file to write")
    add("--size", choices=["s", "m"], default="s", type=str.lower)
    add("--steps", type=int, default=70_000)
    add("--teacher", help="a published teacher's .pth file; without it, one is distilled")
    add("--backbone", default="wide_resnet101_2.tv_in1k", help="the timm model to distil")
    add("--distil-steps", type=int, default=60_000)
    add("--distil-batch-size", type=int, default=16)
    add("--others", help="a folder of unrelated photographs, to distil on and to keep the student from generalising")
    add("--false-alarms", type=float, default=0.05, help="the share of good pictures above the threshold (0.05)")
    add("--checkpoint", help="where progress is saved, and resumed from (OUTPUT.checkpoint)")
    add("--device", help="PyTorch's (cuda, if there is one)")
    return parser


def command() -> int:
    parser = _parser()
    options = parser.parse_args()
    if min(options.steps, options.distil_steps, options.distil_batch_size) < 1 or not 0 <= options.false_alarms <= 1:
        parser.error("steps and batch sizes must be at least 1, and --false-alarms from 0 to 1")
    try:
        if importlib.util.find_spec("timm") is None:
            raise Error("PyTorch and timm are needed: pip install 'ingot-engine[efficientad]'")
        from .job import run

        run(options)
    except (Error, OSError, RuntimeError, ValueError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
