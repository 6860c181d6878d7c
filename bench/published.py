"""Times published models as they come, beside ONNX Runtime and OpenVINO, and checks them against the first.

    python bench/published.py FOLDER [PATTERN] [--device cuda]

Models that FOLDER lacks are fetched from Hugging Face, or taken from INGOT_TEST_DATA. On a GPU, Ingot runs alone in
FP16, is checked against its own CPU, and may leave no layer on the host.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ingot
from cases import Case

Inputs = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]
RANDOM = np.random.default_rng(0)


def fetched(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def minilm(file: str, path: Path) -> Inputs:
    fetched("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx", path)
    ids = RANDOM.integers(1000, 2000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def minilm_in_4_bits(path: Path) -> Inputs:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    inputs = minilm("model", path)
    quantizer = MatMulNBitsQuantizer(str(path))
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return inputs


def piper(path: Path) -> Inputs:
    fetched("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": RANDOM.integers(3, 100, (1, 80)), "input_lengths": np.array([80]), "scales": without_noise}


def whisper(part: str, path: Path) -> Inputs:
    import torch
    import transformers

    class Part(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.part = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").get_submodule(part)

        def forward(self, x: torch.Tensor, states: torch.Tensor | None = None) -> torch.Tensor:
            if states is None:
                return self.part(x)[0]
            return self.part(x, torch.ones_like(x), encoder_hidden_states=states, use_cache=False)[0]

    inputs: Inputs = {"x": RANDOM.standard_normal((1, 80, 3000), np.float32)}
    if part == "decoder":
        inputs = {
            "x": RANDOM.integers(50000, size=(1, 32)),
            "states": RANDOM.standard_normal((1, 1500, 384), np.float32),
        }
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(Part().eval(), arguments, path, input_names=list(inputs), opset_version=17, dynamo=False)
    return inputs


def from_test_data(name: str, path: Path) -> Inputs:
    folder = Case(name, 1, "fp32", path.parent).real_folder
    if not folder:
        sys.exit(f"INGOT_TEST_DATA has no case called {name}")
    description = json.loads((folder / "case.json").read_text())
    shutil.copyfile(folder / description["model"], path)
    return {port: np.load(folder / file) for port, file in description["inputs"].items()}


MODELS: dict[str, Callable[[Path], Inputs]] = {
    "minilm": partial(minilm, "model"),
    "minilm_dynamic_int8": partial(minilm, "model_quantized"),
    "minilm_4_bits": minilm_in_4_bits,
    "piper": piper,
    "whisper_tiny_encoder": partial(whisper, "encoder"),
    "whisper_tiny_decoder": partial(whisper, "decoder"),
    "silero_vad": partial(from_test_data, "onnx_silero_vad"),
    "faster_rcnn": partial(from_test_data, "edge_torchvision_faster_rcnn"),
}


def with_ingot(path: Path, inputs: Inputs, **options: Any) -> Run:
    context = ingot.load(path, threads=2, **options)
    return lambda: list(context.run(inputs).values())


def with_onnxruntime(path: Path, inputs: Inputs) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.log_severity_level = 3
    return partial(onnxruntime.InferenceSession(path, options).run, None, inputs)


def with_openvino(path: Path, inputs: Inputs) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 2, "ENABLE_HYPER_THREADING": True, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.compile_model(path, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())


def milliseconds(run: Run) -> float:
    times: list[float] = []
    while sum(times) < 0.3 or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # Its threads spin for a while.
    return 1000 * float(np.median(times))


def error_of(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    pairs = zip(got, want, strict=True)
    distances = [np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) if a.shape == b.shape else np.inf for a, b in pairs]
    return float(max(distances))


def measure(path: Path, inputs: Inputs, device: str) -> str:
    if device != "cpu":
        run = with_ingot(path, inputs, device=device, precision="fp16", allow_fallback=False)
        return f"error {error_of(run(), with_ingot(path, inputs)()):.0e}, {milliseconds(run):.3g} ms"
    runs = {"Ingot": with_ingot(path, inputs), "ONNX Runtime": with_onnxruntime(path, inputs)}
    try:
        (candidate := with_openvino(path, inputs))()
        runs["OpenVINO"] = candidate
    except RuntimeError:
        print(f"OpenVINO cannot run {path.stem}", file=sys.stderr)
    times = np.min([[milliseconds(run) for run in runs.values()] for _ in range(4)], 0)
    listed = ", ".join(f"{name} {each:.3g} ms" for name, each in zip(runs, times, strict=True))
    return f"error {error_of(runs['Ingot'](), runs['ONNX Runtime']()):.0e}, {listed}: {times[1:].min() / times[0]:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the models' names")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in filter(re.compile(arguments.pattern).search, MODELS):
        path, saved = arguments.folder / f"{name}.onnx", arguments.folder / f"{name}.npz"
        if not saved.exists():
            np.savez(saved, allow_pickle=False, **MODELS[name](path))
        print(f"{name}: {measure(path, dict(np.load(saved)), arguments.device)}", flush=True)


if __name__ == "__main__":
    main()
