#!/usr/bin/env python3
"""Exports well-known architectures to ONNX, and checks `ingot run` against PyTorch on each.

    scripts/check_architectures.py build/bin/ingot [NAME...] [--device cuda] [--cache FOLDER]

torchvision and timm networks get seeded weights. Those named after a Hugging Face repository are downloaded.
It needs the packages of requirements/bench.txt, and takes some minutes.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

TOLERANCE = 1e-4  # Relative L2, on every output.

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Network:
    make: Callable[[], torch.nn.Module]
    inputs: Callable[[], dict[str, torch.Tensor]]
    dynamo: bool = False  # Which of PyTorch's two exporters it goes through.


class Outputs(torch.nn.Module):
    """Gives a network's results as a flat tuple."""

    def __init__(self, network: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.call(self.network, x)
        return tuple(result.values()) if isinstance(result, dict) else (result,)


def picture(side: int, batch: int = 2) -> Callable[[], dict[str, torch.Tensor]]:
    return lambda: {"x": torch.rand(batch, 3, side, side)}


def with_statistics(network: torch.nn.Module, side: int) -> torch.nn.Module:
    """Untrained batch norms, and weights that start at zero, would leave little to compare."""
    for parameter in network.parameters():
        if parameter.abs().max() < 1e-4:
            parameter.normal_(std=0.1)
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # With most activations above zero, a deep untrained network does not amplify rounding errors a hundredfold.
            layer.bias.uniform_(0, 1.5)
            layer.momentum = None
            layer.reset_running_stats()
            layer.train()
    network(torch.rand(8, 3, side, side))
    return network.eval()


def from_torchvision(name: str, side: int, dynamo: bool = False, **options: Any) -> tuple[str, Network]:
    def make() -> torch.nn.Module:
        import torchvision

        network = torchvision.models.get_model(name, weights=None, **options)
        return with_statistics(Outputs(network, lambda module, x: module(x)), side)

    return name, Network(make, picture(side), dynamo)


def from_timm(name: str, side: int, dynamo: bool = False, **options: Any) -> tuple[str, Network]:
    def make() -> torch.nn.Module:
        import timm

        return with_statistics(Outputs(timm.create_model(name, **options), lambda module, x: module(x)), side)

    return name, Network(make, picture(side), dynamo)


def detector(name: str, side: int, **options: Any) -> tuple[str, Network]:
    """With its post-processing, and so with results whose number depends on the data."""

    def make() -> torch.nn.Module:
        import torchvision

        network = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=4, **options)
        with_statistics(Outputs(network, lambda module, x: module.backbone(module.transform(list(x))[0].tensors)), side)
        return Outputs(network, lambda module, x: module(list(x))[0]).eval()

    return name, Network(make, picture(side, 1))


def pretrained(kind: str, repository: str, results: list[str]) -> torch.nn.Module:
    import transformers

    def call(module: torch.nn.Module, x: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = module(x)
        return {name: outputs[name] for name in results}

    return Outputs(getattr(transformers, kind).from_pretrained(repository), call).eval()


SMALL_RCNN = {"min_size": 128, "max_size": 128, "rpn_post_nms_top_n_test": 40, "box_detections_per_img": 10}
NETWORKS = dict(
    [
        from_torchvision("squeezenet1_1", 96),
        from_torchvision("googlenet", 96, init_weights=True, aux_logits=False),
        from_torchvision("densenet121", 64),
        from_torchvision("shufflenet_v2_x1_0", 96, dynamo=True),
        from_torchvision("mobilenet_v3_small", 96, dynamo=True),
        from_torchvision("mnasnet0_5", 96),
        from_torchvision("efficientnet_b0", 96),
        from_torchvision("regnet_y_400mf", 96),
        from_torchvision("convnext_tiny", 64, dynamo=True),
        from_torchvision("swin_t", 96),
        from_timm("inception_v3", 107),
        from_timm("resnest14d", 96),
        from_timm("res2net50_26w_4s", 64),
        from_timm("ghostnet_050", 96),
        from_timm("nf_regnet_b0", 96),
        from_timm("mobilevit_xxs", 128),
        from_timm("deit_tiny_patch16_224", 96, dynamo=True, img_size=96),
        from_timm("mixer_s32_224", 96, img_size=96),
        from_timm("poolformer_s12", 64),
        from_timm("levit_128s", 224),
        from_torchvision("deeplabv3_mobilenet_v3_large", 96, weights_backbone=None),
        from_torchvision("lraspp_mobilenet_v3_large", 96, dynamo=True, weights_backbone=None),
        from_torchvision("fcn_resnet50", 64, weights_backbone=None),
        detector("ssdlite320_mobilenet_v3_large", 320, detections_per_img=10),
        detector("retinanet_resnet50_fpn", 128, min_size=128, max_size=128, score_thresh=0.01, detections_per_img=10),
        detector("fasterrcnn_mobilenet_v3_large_fpn", 128, rpn_score_thresh=0, **SMALL_RCNN),
        detector("maskrcnn_resnet50_fpn", 128, **SMALL_RCNN),
    ]
) | {
    "google/vit-base-patch16-224": Network(
        partial(pretrained, "ViTForImageClassification", "google/vit-base-patch16-224", ["logits"]), picture(224, 1)
    ),
    "facebook/detr-resnet-50": Network(
        partial(pretrained, "DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]),
        picture(320, 1),
    ),
}
PUBLISHED = "Xenova/all-MiniLM-L6-v2"


def export(network: Network, model: Path) -> tuple[Arrays, list[np.ndarray]]:
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module, inputs = network.make(), network.inputs()
        expected = [result.numpy() for result in module(*inputs.values())]
        torch.onnx.export(
            module, tuple(inputs.values()), model, input_names=list(inputs), dynamo=network.dynamo, verbose=False
        )
    return {name: tensor.numpy() for name, tensor in inputs.items()}, expected


def download(model: Path) -> tuple[Arrays, list[np.ndarray]]:
    """A published ONNX file, with the results of the PyTorch model that it was made from."""
    import huggingface_hub
    import transformers

    model.write_bytes(Path(huggingface_hub.hf_hub_download(PUBLISHED, "onnx/model.onnx")).read_bytes())
    source = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["A cat sleeps.", "The second sentence is longer, so the first one is padded."]
    inputs = transformers.AutoTokenizer.from_pretrained(source)(sentences, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(source)(**inputs).last_hidden_state.numpy()
    return {name: tensor.numpy() for name, tensor in inputs.items()}, [expected]


def prepare(name: str, folder: Path) -> None:
    if (folder / "expected.npz").exists():
        return
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    model = folder / "model.onnx"
    inputs, expected = download(model) if name == PUBLISHED else export(NETWORKS[name], model)
    for key, array in inputs.items():
        np.save(folder / "inputs" / key, array)
    np.savez(folder / "expected.npz", *expected)


def largest_error(command: list[str], folder: Path) -> float:
    inputs = [f"--input={file.stem}={file}" for file in (folder / "inputs").iterdir()]
    with tempfile.TemporaryDirectory() as saved:
        subprocess.run(
            [*command, str(folder / "model.onnx"), *inputs, "--save", saved], check=True, capture_output=True
        )
        count = len(json.loads(Path(saved, "outputs.json").read_text()))
        outputs = [np.load(f"{saved}/{i}.npy") for i in range(count)]
    errors = []
    for got, want in zip(outputs, np.load(folder / "expected.npz").values(), strict=True):
        if got.shape != want.shape or not want.any():
            raise ValueError(
                f"an output has shape {got.shape}; PyTorch's has {want.shape} and norm {np.linalg.norm(want)}"
            )
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ingot")
    parser.add_argument("names", nargs="*", default=[*NETWORKS, PUBLISHED])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", type=Path, default=Path("build/architectures"), help="where the exports are kept")
    arguments = parser.parse_intermixed_args()
    matched = 0
    for name in arguments.names:
        folder = arguments.cache / name.split("/")[-1]
        try:
            prepare(name, folder)
            error = largest_error([arguments.ingot, "run", "--device", arguments.device], folder)
            matched += error <= TOLERANCE
            verdict = f"{error:.1e}" + ("" if error <= TOLERANCE else "  MISMATCH")
        except subprocess.CalledProcessError as failure:
            verdict = failure.stderr.decode(errors="replace").strip() or f"exit {failure.returncode}"
        except Exception as failure:  # One network that does not export should not hide the others.
            verdict = f"{type(failure).__name__}: {failure}"[:300]
        print(f"{name:36} {verdict}", flush=True)
    print(f"{matched} of {len(arguments.names)} match")
    return int(matched < len(arguments.names))


if __name__ == "__main__":
    raise SystemExit(main())
