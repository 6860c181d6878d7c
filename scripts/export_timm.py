#!/usr/bin/env python3
"""Exports one of timm's ImageNet classifiers, with its trained weights from Hugging Face, to ONNX.

Writes NAME.onnx, which has a free batch, and NAME.labels, and prints the command that classifies a picture with them.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config


def class_names(model: torch.nn.Module) -> list[str]:
    info = ImageNetInfo(infer_imagenet_subset(model))
    return [info.index_to_description(index) for index in range(info.num_classes())]


def picture_flags(config: dict[str, Any]) -> str:
    """The pre-processing that the model was evaluated with."""
    mean, deviation = (",".join(f"{255 * value:g}" for value in config[key]) for key in ("mean", "std"))
    interpolation = config["interpolation"].removeprefix("bi")
    return f"--crop {config['crop_pct']:g} --interpolation {interpolation} --mean {mean} --std {deviation}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="resnet50.a1_in1k", help="as on huggingface.co/timm (%(default)s)")
    parser.add_argument("-o", dest="folder", type=Path, default=Path(), help="the folder to write to")
    given = parser.parse_args()
    name = given.name.removeprefix("timm/")
    model = timm.create_model(name, pretrained=True, exportable=True).eval()
    config = resolve_model_data_config(model)

    given.folder.mkdir(parents=True, exist_ok=True)
    onnx_path, labels_path = given.folder / f"{name}.onnx", given.folder / f"{name}.labels"
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.onnx.export(
        model,
        (torch.zeros(1, *config["input_size"]),),
        onnx_path,
        opset_version=17,
        dynamo=False,
        input_names=["pictures"],
        output_names=["logits"],
        dynamic_axes={"pictures": {0: "batch"}, "logits": {0: "batch"}},
    )
    labels_path.write_text("".join(f"{label}\n" for label in class_names(model)), encoding="utf-8")
    print(f"ingot run {onnx_path} --labels {labels_path} --top 5 --softmax {picture_flags(config)} --input PICTURE")


if __name__ == "__main__":
    main()
