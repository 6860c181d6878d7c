"""Exports trained networks, with data to calibrate and score them on, for score_trained.py.

    python bench/accuracy/export_trained.py FOLDER [--imagenet DIR] [--timm NAME...] [--vit] [--minilm]
                                                   [--yolox FILE --coco DIR]

Needs PyTorch, timm and Transformers, and downloads the weights from Hugging Face. docs/int8.md says where the pictures
come from. Each network becomes NAME.onnx, and NAME.json names its task and data.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from prepare import export
from torchvision import transforms

TOKENS = 48


def describe(folder: Path, name: str, **facts: object) -> None:
    (folder / f"{name}.json").write_text(json.dumps(facts))


def export_classifier(folder: Path, name: str, network: torch.nn.Module, config: dict, imagenet: Path) -> None:
    """`config` is timm's description of how pictures are prepared."""
    size = config["input_size"][-1]
    data = folder / f"imagenet_{size}_{config['crop_pct']}_{config['interpolation']}.npy"
    if not data.exists():
        interpolation = transforms.InterpolationMode(config["interpolation"])
        crop = transforms.Compose(
            [transforms.Resize(int(size / config["crop_pct"]), interpolation), transforms.CenterCrop(size)]
        )
        np.save(data, np.stack([crop(Image.open(path).convert("RGB")) for path in sorted(imagenet.glob("n*.JPEG"))]))
    export(network.eval(), (3, size, size), folder / f"{name}.onnx")
    describe(folder, name, task="classes", data=data.name, mean=config["mean"], deviation=config["std"])


def export_vit(folder: Path, imagenet: Path) -> None:
    network = transformers.ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation="eager"
    )
    config = {"input_size": [224], "crop_pct": 0.875, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.5] * 3}
    export_classifier(folder, "vit_base", network, config, imagenet)


def export_minilm(folder: Path) -> None:
    """The sentences are those of Python's own reference manual."""
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    text = " ".join(" ".join(topics.values()).split())
    sentences = list(dict.fromkeys(re.findall(r"[A-Z][A-Za-z ,]{30,200}\.", text)))[:1000]
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer(sentences, padding="max_length", truncation=True, max_length=TOKENS, return_token_type_ids=True)
    np.savez(folder / "sentences.npz", allow_pickle=False, **{name: np.array(ids) for name, ids in tokens.items()})
    describe(folder, "minilm", task="embeddings", data="sentences.npz")


def letterboxed(path: Path, size: int) -> np.ndarray:
    """As YOLOX takes it: BGR, padded right and below with grey."""
    picture = Image.open(path).convert("RGB")
    ratio = size / max(picture.size)
    canvas = Image.new("RGB", (size, size), (114, 114, 114))
    canvas.paste(picture.resize((int(picture.width * ratio), int(picture.height * ratio)), Image.Resampling.BILINEAR))
    return np.asarray(canvas)[:, :, ::-1]


def export_yolox(folder: Path, model: Path, coco: Path) -> None:
    shutil.copyfile(model, folder / model.name)
    train, validation = (
        np.stack([letterboxed(path, 416) for path in sorted((coco / part).iterdir())])
        for part in ("train2017", "val2017")
    )
    np.savez(folder / "coco.npz", train=train, validation=validation)
    describe(folder, model.stem, task="boxes", data="coco.npz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--imagenet", type=Path, help="one picture of each class, named in the order of the classes")
    parser.add_argument("--timm", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--vit", action="store_true")
    parser.add_argument("--minilm", action="store_true")
    parser.add_argument("--yolox", type=Path, help="a YOLOX for pictures of 416x416")
    parser.add_argument("--coco", type=Path, help="has the folders train2017 and val2017")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    for name in options.timm:
        network = timm.create_model(name, pretrained=True, exportable=True)
        config = timm.data.resolve_model_data_config(network)
        export_classifier(options.folder, name.split(".")[0], network, config, options.imagenet)
    if options.vit:
        export_vit(options.folder, options.imagenet)
    if options.minilm:
        export_minilm(options.folder)
    if options.yolox:
        export_yolox(options.folder, options.yolox, options.coco)


if __name__ == "__main__":
    main()
