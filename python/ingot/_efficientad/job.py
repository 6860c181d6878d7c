"""From a folder of good pictures to an engine file."""

import argparse
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path

import timm
import torch

from .. import _core
from .networks import SIDE, EfficientAd
from .pictures import DEVIATION, MEAN, Pictures
from .training import Checkpoint, distil, set_scales, teach


def as_engine(model: EfficientAd, threshold: float) -> _core.Engine:
    example, free = torch.zeros(2, 3, SIDE, SIDE), {0: torch.export.Dim("batch")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        torch.export.save(torch.export.export(model.cpu().eval(), (example,), dynamic_shapes=(free,)), path)
        graph = _core.import_model(path)
    (anomalies,) = graph.outputs
    graph.clear_outputs()
    graph.output("prob", anomalies)
    graph.set_metadata("threshold", repr(threshold))
    _core._remember(graph, MEAN, [1 / each for each in DEVIATION])
    return _core.Engine(graph)


def _pictures_under(folder: str) -> list[str]:
    paths = [path for parent, _, _ in sorted(os.walk(folder)) for path in _core.list_pictures(parent)]
    if not paths:
        raise ValueError(f"{folder}: is not a folder with pictures in it")
    return paths


def _take_teacher(model: EfficientAd, path: str) -> None:
    try:
        model.teacher.take(torch.load(path, map_location="cpu", weights_only=True))
    except (AttributeError, EOFError, pickle.UnpicklingError, RuntimeError) as error:
        raise ValueError(f"{path}: is not a PyTorch file of named tensors") from error


def run(options: argparse.Namespace) -> None:
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    paths, other_paths = _pictures_under(options.good), _pictures_under(options.others) if options.others else []
    if len(paths) < 10:
        raise ValueError(f"{options.good}: has {len(paths)} pictures, and training needs 10")
    saved_at = Path(options.checkpoint or f"{options.output}.checkpoint")
    read = [*paths, *other_paths, *filter(None, [options.teacher])]
    _core._guard_output(saved_at, paths[0], read)
    _core._guard_output(options.output, paths[0], [*read, saved_at])
    good = Pictures([path for number, path in enumerate(paths) if number % 10 != 9], device)
    others = Pictures(other_paths, device) if other_paths else None

    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    model = EfficientAd(options.size)
    if options.teacher:
        _take_teacher(model, options.teacher)
    files = repr([(Path(path).name, os.path.getsize(path)) for path in read])
    settings = {key: vars(options)[key] for key in ("size", "backbone", "distil_steps", "distil_batch_size")}
    checkpoint = Checkpoint(
        saved_at, model.to(device), settings | {"files": hashlib.sha256(files.encode()).hexdigest()}
    )
    if not options.teacher and checkpoint.steps.get("teacher", 0) < options.distil_steps:
        backbone = timm.create_model(options.backbone, pretrained=True, features_only=True, out_indices=(-3, -2))
        distil(checkpoint, backbone.eval().to(device), others or good, options.distil_steps, options.distil_batch_size)
    teach(checkpoint, good, others, options.steps)
    threshold = set_scales(model, Pictures(paths[9::10], device), options.false_alarms)
    as_engine(model, threshold).save(options.output)
    print(
        f"wrote {options.output} after {checkpoint.steps['student']} steps; threshold {threshold:.6g}", file=sys.stderr
    )
