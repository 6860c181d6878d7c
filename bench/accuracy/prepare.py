"""Makes the folder of models and data that measure.py reads. Needs PyTorch, timm and ONNX Runtime.

    python bench/accuracy/prepare.py FOLDER --photos PICTURE... [--uav448 DIR]

What is already in the folder is kept.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from pathlib import Path

import crops
import fashion
import numpy as np
import onnx
import onnxruntime
import timm
import torch
from onnx import numpy_helper
from onnxruntime import quantization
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


class Feed(quantization.CalibrationDataReader):
    def __init__(self, samples: np.ndarray) -> None:
        self.batches = ({"x": sample[None]} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def peer_logits(model: Path, samples: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(model)
    return np.concatenate([session.run(None, {"x": sample[None]})[0] for sample in samples])


def prepare_resnet(folder: Path, name: str, photos: list[np.ndarray]) -> None:
    """The model, and ONNX Runtime's logits in FP32 and after its static quantisation with each calibration method."""
    model = folder / f"{name}.onnx"
    export(timm.create_model(f"{name}.a1_in1k", pretrained=True).eval(), (3, 224, 224), model)
    calibration, held_out = crops.imagenet_crops(photos)
    logits = {"fp32": peer_logits(model, held_out)}
    with tempfile.TemporaryDirectory() as scratch:
        prepared, quantized = Path(scratch, "prepared.onnx"), Path(scratch, "quantized.onnx")
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        for method in (quantization.CalibrationMethod.MinMax, quantization.CalibrationMethod.Percentile):
            quantization.quantize_static(
                prepared,
                quantized,
                Feed(calibration),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QUInt8,
                calibrate_method=method,
            )
            logits[method.name] = peer_logits(quantized, held_out)
    np.savez(folder / f"{name}.npz", allow_pickle=False, **logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, help="what the ResNets' crops are cut from")
    parser.add_argument("--uav448", type=Path, help="a folder with UAV_448.prototxt, UAV_448.caffemodel and UAV2.ppm")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    prepare_fashion(folder)
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in options.photos]
    np.savez_compressed(folder / "photos.npz", *photos)
    for name in ("resnet18", "resnet50"):
        if not (folder / f"{name}.npz").exists():
            prepare_resnet(folder, name, photos)
    if options.uav448:
        for name in ("UAV_448.prototxt", "UAV_448.caffemodel"):
            shutil.copyfile(options.uav448 / name, folder / name)
        np.save(folder / "uav448.npy", np.asarray(Image.open(options.uav448 / "UAV2.ppm")))


if __name__ == "__main__":
    main()
