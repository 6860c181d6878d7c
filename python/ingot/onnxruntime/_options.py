"""Options and providers. What cannot change a result is accepted, and the rest is honoured or refused."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._core import devices
from . import _errors

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# Parts of the keys that only tune threads, memory, caches, logs or the choice of kernels.
_HARMLESS_ENTRIES = (
    "spin",
    "thread",
    "affinit",
    "alloc",
    "arena",
    "prepack",
    "block_base",
    "optimization.",
    "qdq",
    "x64quantprecision",
    "use_ort_model_bytes",
    "strict_shape",
    "denormal",
    "gpu_graph_id",
    "synchronize",
    "mlas.",
)
_HARMLESS_PROVIDER_OPTIONS = (
    "arena",
    "cudnn_",
    "cache",
    "workspace",
    "graph",
    "copy_in_default",
    "prefer_nhwc",
    "tunable",
    "trt_profile",
    "optimization_level",
    "partition",
    "subgraph",
    "_log",
    "use_tf32",
    "mem_limit",
    "sdpa_kernel",
    "fp32_fallback",
)


def refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented(f"{what} is not supported by Ingot")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _check_entry(key: str) -> None:
    if not any(part in key for part in _HARMLESS_ENTRIES):
        refuse(f"the setting '{key}'")


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key != "session.disable_cpu_ep_fallback" and (key, value) != ("session.load_model_format", "ONNX"):
            _check_entry(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._sizes[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        refuse("overriding a size by its denotation")

    def add_initializer(self, name: str, value: object) -> None:
        refuse("replacing an initializer through the options")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[object]) -> None:
        refuse("replacing an initializer through the options")

    def register_custom_ops_library(self, path: str) -> None:
        refuse("a library of ONNX Runtime's custom operators")


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _check_entry(key)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def get_available_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU] if len(devices()) > 1 else [CPU]


@dataclass
class Placement:
    """Where a session runs."""

    providers: dict[str, dict[str, str]]
    device: str = "cpu"
    precision: str | None = None


def place(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Placement:
    """On the first provider that this machine has. The CPU always follows."""
    entries = list(providers or [])
    if options and len(options) != len(entries):
        raise ValueError("'providers' and 'provider_options' should be the same length if both are given.")
    chosen: dict[str, dict[str, str]] = {}
    for position, entry in enumerate(entries):
        name, settings = (entry, options[position] if options else {}) if isinstance(entry, str) else entry
        if name == CPU or name in get_available_providers():
            chosen[name] = {key: str(value) for key, value in settings.items()}
        else:
            warnings.warn(f"Specified provider '{name}' is not in available provider names.", stacklevel=3)
    chosen.setdefault(CPU, {})
    first = next(iter(chosen))
    if first == CPU:
        return Placement(chosen)
    is_on = {key for key, value in chosen[first].items() if value.lower() not in ("0", "false", "")}
    for key in is_on - {"device_id", "trt_fp16_enable", "trt_bf16_enable"}:
        if not any(part in key for part in _HARMLESS_PROVIDER_OPTIONS):
            refuse(f"the provider option '{key}'")
    precision = "fp16" if "trt_fp16_enable" in is_on else "bf16" if "trt_bf16_enable" in is_on else None
    return Placement(chosen, f"cuda:{chosen[first].get('device_id', 0)}", precision)
