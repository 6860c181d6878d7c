"""ONNX Runtime and OpenVINO, set up for latency with shapes fixed."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cases import Case
from peer import Peer


class OnnxRuntime(Peer):
    def __init__(self, model: Path, case: Case, threads: int) -> None:
        import onnxruntime

        self._version = f"ONNX Runtime {onnxruntime.__version__}"
        self._inputs = case.inputs()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        if not case.real_folder:
            options.add_free_dimension_override_by_name("batch", case.batch)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def version(self) -> str:
        return self._version

    def outputs(self) -> list[np.ndarray]:
        return self._session.run(None, self._inputs)


class OpenVino(Peer):
    def __init__(self, model: Path, case: Case, threads: int) -> None:
        import openvino

        self._version = f"OpenVINO {openvino.__version__.split('-')[0]}"
        inputs = case.inputs()
        core = openvino.Core()
        network = core.read_model(model)
        network.reshape({name: list(array.shape) for name, array in inputs.items()})
        # Left alone, OpenVINO computes in BF16 where the CPU has it, and leaves out a core's second thread.
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,
        }
        if case.precision != "bf16":
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        self._request = core.compile_model(network, "CPU", settings).create_infer_request()
        for name, array in inputs.items():
            self._request.set_tensor(name, openvino.Tensor(array))

    def version(self) -> str:
        return self._version

    def outputs(self) -> list[np.ndarray]:
        return list(self._request.infer(share_outputs=True).values())


def make_peer(name: str, case: Case, threads: int) -> Peer:
    model = case.quantized_model if case.precision == "int8" else case.model
    return (OnnxRuntime if name == "onnxruntime" else OpenVino)(model, case, threads)
