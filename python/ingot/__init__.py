"""An inference engine for CPUs and NVIDIA GPUs.

outputs = ingot.load("model.onnx", device="cpu").run({"input": array})
"""

from . import _core, _nvrtc, ops
from ._context import Context, load
from ._core import (
    Calibration,
    Comparison,
    DeviceInfo,
    Engine,
    Graph,
    LayerError,
    LayerInfo,
    Limits,
    Node,
    PlanInfo,
    Port,
    Value,
    add_detector,
    calibrate,
    compare,
    decode_picture,
    devices,
    draw_classes,
    import_model,
    limits,
    list_pictures,
    preprocess,
    quantize,
    read_labels,
    read_picture,
    set_limits,
    top_classes,
    write_picture,
)
from ._detection import Box, detect, draw_boxes
from ._error import Error
from ._executor import Executable, Executor, Job

__version__: str = _core.version()

__all__ = [
    "Box",
    "Calibration",
    "Comparison",
    "Context",
    "DeviceInfo",
    "Engine",
    "Error",
    "Executable",
    "Executor",
    "Graph",
    "Job",
    "LayerError",
    "LayerInfo",
    "Limits",
    "Node",
    "PlanInfo",
    "Port",
    "Value",
    "add_detector",
    "calibrate",
    "compare",
    "decode_picture",
    "detect",
    "devices",
    "draw_boxes",
    "draw_classes",
    "import_model",
    "limits",
    "list_pictures",
    "load",
    "ops",
    "preprocess",
    "quantize",
    "read_labels",
    "read_picture",
    "set_limits",
    "top_classes",
    "write_picture",
]

_nvrtc.use_packaged_nvrtc()
