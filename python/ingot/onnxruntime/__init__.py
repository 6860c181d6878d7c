"""Stands in for ONNX Runtime's Python module: `import ingot.onnxruntime as ort`."""

from . import capi
from ._options import (
    CPU,
    CUDA,
    TENSORRT,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import IOBinding, OrtValue

__version__ = "1.32.0"  # The release whose interface this follows.

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def disable_telemetry_events() -> None:
    """Ingot has none."""


def enable_telemetry_events() -> None:
    """Ingot has none."""


def set_default_logger_severity(severity: int) -> None:
    """Ingot prints only warnings, whatever the level."""


def set_default_logger_verbosity(level: int) -> None:
    """Ingot prints only warnings, whatever the level."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Ingot finds its libraries by itself."""
