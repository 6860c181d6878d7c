"""Makes the folder of models and data that measure.py reads. Needs PyTorch.

    python bench/accuracy/prepare.py FOLDER [--uav448 DIR]

What is already in the folder is kept.
"""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

import fashion
import numpy as np
import onnx
import torch
from onnx import numpy_helper
from PIL import Image


def export(network: torch.nn.Module, shape: tuple[int, ...], path: Path) -> None:
    batch = {0: "batch"}
    torch.onnx.export(
        network,
        (torch.zeros(1, *shape),),
        path,
        input_names=["x"],
        output_names=["logits"],
        dynamic_axes={"x": batch, "logits": batch},
        opset_version=17,
        dynamo=False,
    )


def scale_initializer(model: onnx.ModelProto, name: str, axis: int, factors: np.ndarray) -> None:
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    scaled = np.swapaxes(np.swapaxes(numpy_helper.to_array(tensor), axis, -1) * factors, axis, -1)
    tensor.CopyFrom(numpy_helper.from_array(scaled.astype(np.float32), name))


def plant(source: Path, path: Path, factor: float, channels: slice) -> None:
    """Scales some of one layer's channels up, and the next layer's weights down, which leaves FP32 as it was."""
    model = onnx.load(source)
    writer, reader = [node for node in model.graph.node if node.op_type == "Conv"][6:8]
    writer.name, reader.name = "planted", "reads_planted"
    factors = np.ones(next(tensor.dims[0] for tensor in model.graph.initializer if tensor.name == writer.input[1]))
    factors[channels] = factor
    scale_initializer(model, writer.input[1], 0, factors)
    scale_initializer(model, writer.input[2], 0, factors)
    scale_initializer(model, reader.input[1], 1, 1 / factors)
    onnx.save(model, path)


def prepare_fashion(folder: Path) -> None:
    model = folder / "fashion.onnx"
    if not model.exists():
        export(fashion.train(), (1, 28, 28), model)
    pictures, labels = fashion.read("t10k")
    np.savez_compressed(
        folder / "fashion.npz", calibration=fashion.read("train")[0][:512], test=pictures, labels=labels
    )
    plant(model, folder / "planted_fp16.onnx", 1e5, slice(None))
    plant(model, folder / "planted_int8.onnx", 1e3, slice(0, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--uav448", type=Path, help="a folder with UAV_448.prototxt, UAV_448.caffemodel and UAV2.ppm")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    prepare_fashion(folder)
    if options.uav448:
        for name in ("UAV_448.prototxt", "UAV_448.caffemodel"):
            shutil.copyfile(options.uav448 / name, folder / name)
        np.save(folder / "uav448.npy", np.asarray(Image.open(options.uav448 / "UAV2.ppm")))


if __name__ == "__main__":
    main()
