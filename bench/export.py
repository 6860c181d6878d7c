"""Makes the files of a case: an ONNX model with a free batch, inputs, and the outputs to expect."""

from __future__ import annotations

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cases import Case

if TYPE_CHECKING:
    from torch import nn


@contextmanager
def finished(path: Path) -> Iterator[Path]:
    """A name to write under, which becomes `path` only once the writing has succeeded."""
    partial = path.with_name(f"partial-{path.name}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    yield partial
    partial.rename(path)


def save_data(case: Case, inputs: dict[str, np.ndarray], expected: list[np.ndarray]) -> None:
    with finished(case.data) as folder:
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        for name, array in inputs.items():
            np.save(folder / "inputs" / f"{name}.npy", array)
        np.savez(folder / "expected.npz", *expected)


def copy_real_case(case: Case, source: Path) -> None:
    """Its recorded outputs are ONNX Runtime's, whose sigmoid is too coarse near 0 to check another engine by."""
    from onnx.reference import ReferenceEvaluator

    description = json.loads((source / "case.json").read_text())
    with finished(case.model) as path:
        shutil.copyfile(source / description["model"], path)
    inputs = {name: np.load(source / file) for name, file in description["inputs"].items()}
    save_data(case, inputs, [np.asarray(output) for output in ReferenceEvaluator(str(case.model)).run(None, inputs)])


def export_model(case: Case, model: nn.Module) -> None:
    import torch

    import zoo

    inputs = zoo.make_inputs(case.network, 1)
    names = [f"input{i}" for i in range(len(inputs))]
    with finished(case.model) as path, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        free_batch = {name: {0: "batch"} for name in names}
        torch.onnx.export(
            model,
            inputs,
            path,
            opset_version=17,
            dynamo=False,
            input_names=names,
            output_names=["output0"],  # Without it, the exporter trips over modules that torch.fx made.
            dynamic_axes=free_batch,
        )


def export_zoo_cases(cases: list[Case], device: str) -> None:
    import torch

    import zoo

    network = cases[0].network
    if network not in zoo.NETWORKS:
        raise ValueError(f"'{network}' is not a case in INGOT_TEST_DATA, nor one of {', '.join(zoo.NETWORKS)}")
    torch.backends.cudnn.allow_tf32 = False
    model = zoo.make_model(network)
    if not cases[0].model.exists():
        export_model(cases[0], model)
    model.to(device)
    for case in cases:
        if not case.data.exists():
            inputs = zoo.make_inputs(network, case.batch)
            outputs = zoo.as_outputs(model(*(x.to(device) for x in inputs)))
            save_data(case, {f"input{i}": x.numpy() for i, x in enumerate(inputs)}, [y.cpu().numpy() for y in outputs])


def quantize_model(case: Case) -> None:
    """ONNX Runtime's static quantisation. Every CPU engine then runs the same 8-bit network."""
    import onnx
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.batches = [case.inputs()]

        def get_next(self) -> dict[str, np.ndarray] | None:
            return self.batches.pop() if self.batches else None

    with finished(case.quantized_model) as path:
        quantization.quant_pre_process(case.model, path, skip_symbolic_shape=True)
        # A text encoder's masks do not survive 8 bits, so only its dense layers are quantised.
        has_convolutions = any(node.op_type == "Conv" for node in onnx.load(path).graph.node)
        quantization.quantize_static(
            path,
            path,
            Samples(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=None if has_convolutions else ["MatMul"],
            extra_options={"MatMulConstBOnly": not has_convolutions},
        )


def lacks_quantized_model(case: Case, device: str) -> bool:
    return device == "cpu" and case.precision == "int8" and not case.quantized_model.exists()


def is_exported(case: Case, device: str) -> bool:
    return case.model.exists() and case.data.exists() and not lacks_quantized_model(case, device)


def export_network(cases: list[Case], device: str) -> None:
    """`cases` are all of one network."""
    missing = [case for case in cases if not (case.model.exists() and case.data.exists())]
    if source := cases[0].real_folder:
        for case in missing:
            if not case.data.exists():
                copy_real_case(case, source)
    elif missing:
        export_zoo_cases(missing, device)
    for case in cases:
        if lacks_quantized_model(case, device):
            quantize_model(case)
