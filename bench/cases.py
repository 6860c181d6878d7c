"""What is measured, and where its files are kept."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BENCH = Path(__file__).resolve().parent
PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")

# The networks of wide.py, each with a batch that fills a GPU.
WIDE = {
    "yolo_n": 32,
    "mobilenet_v3": 64,
    "convnext_t": 64,
    "swin_t": 64,
    "dinov2_s": 8,
    "segformer_b0": 16,
    "bert_base": 32,
    "whisper_encoder": 16,
    "unet": 8,
    "unet3d": 4,
    "crnn": 32,
    "dlrm": 2048,
}

# The same for others.py.
OTHERS = {"regnety_016": 32, "eva02_s": 32, "coatnet_0": 32, "mobilevit_s": 32, "xcit_t": 32, "llama": 8, "deberta": 8}

# And for temporal.py.
TEMPORAL = {
    "x3d_s": 8,
    "r2plus1d_18": 8,
    "strided_unet3d": 4,
    "wav2vec2": 8,
    "conformer": 16,
    "deepspeech": 16,
    "conv_tasnet": 8,
    "quartznet": 8,
    "rnnt_encoder": 8,
    "sensor_lstm": 256,
    "tcn": 16,
}

# Named lists of NETWORK:BATCH, for the CPU and for the GPU.
SUITES = {
    "cpu": {
        "main": "lenet:64 ncf:32 mobilenet_v1 resnet50 ssd300 efficientad_m",
        "further": "mobilenet_v2 efficientnet_b0 resnext50_32x4d densenet121",
        "real": "onnx_yunet_dynamic onnx_ppocr_cls",
        "transformers": "minilm vit",
        "wide": " ".join(WIDE),
        "others": " ".join(OTHERS),
        "temporal": " ".join(TEMPORAL),
        "int8": "mobilenet_v1:1:int8 resnet50:1:int8 mobilenet_v3:1:int8 yolo_n:1:int8 bert_base:1:int8",
        "bf16": "resnet50:1:bf16 bert_base:1:bf16 dinov2_s:1:bf16 whisper_encoder:1:bf16",
    },
    "cuda": {
        "main": "lenet:64 ncf:32 mobilenet_v1:1,64 resnet50:1,64 ssd300:1,32 efficientad_m:1,16",
        "further": "mobilenet_v2:1,32 efficientnet_b0:1,32 resnext50_32x4d:1,32 densenet121:1,32",
        "transformers": "minilm:1,32 vit:1,32",
        "wide": " ".join(f"{network}:1,{batch}" for network, batch in WIDE.items()),
        "others": " ".join(f"{network}:{batch}" for network, batch in OTHERS.items()),
        "temporal": " ".join(f"{network}:1,{batch}" for network, batch in TEMPORAL.items()),
        "int8": "resnet50:256:int8 ssd300:32:int8 efficientad_m:16:int8",
        "fp32": "resnet50:1,64:fp32,tf32",
    },
}


@dataclass(frozen=True)
class Case:
    """One row of results: a network of the zoo, or a folder of test data with a case.json, at one size."""

    network: str
    batch: int
    precision: str
    cache: Path

    def __str__(self) -> str:
        return f"{self.network}:{self.batch}:{self.precision}"

    @property
    def real_folder(self) -> Path | None:
        folder = Path(os.environ.get("INGOT_TEST_DATA", BENCH.parents[1] / "shared"), "cases", self.network)
        return folder if (folder / "case.json").is_file() else None

    @property
    def folder(self) -> Path:
        """Its name changes with the code that gives its contents, so a stale export is never used."""
        modules = {"wide.py": WIDE, "others.py": OTHERS, "temporal.py": TEMPORAL}
        module = next((name for name, networks in modules.items() if self.network in networks), "zoo.py")
        source = BENCH / ("export.py" if self.real_folder else module)
        return self.cache / f"{self.network}-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}"

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def quantized_model(self) -> Path:
        return self.folder / "int8.onnx"

    @property
    def data(self) -> Path:
        """Holds inputs/NAME.npy, and expected.npz with the FP32 outputs in the model's order."""
        return self.folder / f"batch{self.batch}"

    def input_files(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted((self.data / "inputs").glob("*.npy"))}

    def inputs(self) -> dict[str, np.ndarray]:
        return {name: np.load(path) for name, path in self.input_files().items()}

    def error_of(self, outputs: list[np.ndarray]) -> float:
        """The largest relative L2 distance of an output from the expected one."""
        with np.load(self.data / "expected.npz") as archive:
            expected = [array.astype(np.float64) for array in archive.values()]
        if [array.shape for array in outputs] != [array.shape for array in expected]:
            raise RuntimeError(f"the outputs have shapes {[array.shape for array in outputs]}")
        pairs = zip(outputs, expected, strict=True)
        error = np.max([np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs])
        if not np.isfinite(error):
            raise RuntimeError("the outputs are not finite")
        return float(error)


def parse_cases(words: list[str], device: str, precision: str, cache: Path) -> list[Case]:
    """Each word is a suite, "all", or NETWORK[:BATCHES[:PRECISIONS]] with commas in the lists."""
    suites = {**SUITES[device], "all": " ".join(SUITES[device].values())}
    cases = []
    for spec in (spec for word in words for spec in suites.get(word, word).split()):
        network, *rest = spec.split(":")
        batches = rest[0] if rest else "1"
        precisions = rest[1].split(",") if len(rest) > 1 else [precision]
        if len(rest) > 2 or not set(precisions) <= set(PRECISIONS):
            raise ValueError(f"'{spec}' is not NETWORK[:BATCHES[:PRECISIONS]]")
        cases += [Case(network, int(batch), each, cache) for each in precisions for batch in batches.split(",")]
    return list(dict.fromkeys(cases))


def read_saved_outputs(folder: Path) -> list[np.ndarray]:
    """What `ingot --save` wrote."""
    names = json.loads((folder / "outputs.json").read_text())
    return [np.load(folder / f"{i}.npy") for i in range(len(names))]
