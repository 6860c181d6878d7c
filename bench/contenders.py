"""Ingot and its peers, as the benchmark's main process sees them. A failure is a RuntimeError."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Case, read_saved_outputs
from worker import Worker

CPU_PEERS = ("onnxruntime", "openvino")
GPU_PEERS = ("eager", "nchw", "compile", "fused")
# These have convolutions followed by ReLU, which cuDNN can fuse.
FUSIBLE = ("resnet50", "resnext50_32x4d", "ssd300", "efficientad_m")


@dataclass(frozen=True)
class Settings:
    ingot: Path
    ingot_flags: list[str]
    device: str
    threads: int
    peers: list[str]
    rounds: int
    seconds: float
    jobs: int
    timeout: float
    profile: bool


def run_ingot(settings: Settings, *arguments: str | Path) -> str:
    try:
        done = subprocess.run(
            [settings.ingot, *arguments], capture_output=True, text=True, errors="replace", timeout=settings.timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RuntimeError(str(error)) from error
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[-1000:]}")
    return done.stdout


class Contender(ABC):
    def __init__(self, name: str, case: Case, settings: Settings) -> None:
        self.name, self.case, self.settings = name, case, settings
        self.result: dict[str, Any] = {"rounds_ms": []}

    @abstractmethod
    def prepare(self) -> None:
        """Runs beside other contenders' `prepare`, once the case is exported."""

    @abstractmethod
    def measure(self) -> float:
        """Runs alone. Returns one round's median in milliseconds, and notes the outputs' error in `result`."""

    @abstractmethod
    def close(self) -> None: ...


class Ingot(Contender):
    def __init__(self, name: str, case: Case, settings: Settings, precision: str) -> None:
        super().__init__(name, case, settings)
        self._precision = precision
        self._folder = tempfile.TemporaryDirectory(dir=case.cache)
        self._engine = Path(self._folder.name, "engine.ingot")
        self._flags = ["--device", settings.device, "--threads", str(settings.threads), "--no-fallback"]

    def prepare(self) -> None:
        case = self.case
        model = case.model
        flags = ["--tf32"] if self._precision == "tf32" else ["--precision", self._precision]
        if self._precision == "int8" and self.settings.device == "cpu":
            model = case.quantized_model
        elif self._precision == "int8":
            first, *others = case.input_files().values()
            flags += ["--calibrate", str(first.parent if others else first)]
        flags += [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in case.inputs().items()]
        run_ingot(self.settings, "build", model, "-o", self._engine, *flags, *self._flags, *self.settings.ingot_flags)

    def measure(self) -> float:
        flags = [f"--input={name}={path}" for name, path in self.case.input_files().items()]
        flags += ["--json", "--seconds", str(self.settings.seconds), *self._flags]
        first = "error" not in self.result
        if first:
            flags += ["--save", self._folder.name, *(["--profile"] if self.settings.profile else [])]
        report = json.loads(run_ingot(self.settings, "bench", self._engine, *flags))
        if first:
            self.result["error"] = self.case.error_of(read_saved_outputs(Path(self._folder.name)))
            kept = ("flops", "host_ms", "load_ms", "open_ms", "plan_ms", "memory", "layers")
            self.result.update({key: report[key] for key in kept if key in report})
        return report["median_ms"]

    def close(self) -> None:
        self._folder.cleanup()


class Outsider(Contender):
    """A peer in a worker. PyTorch needs no exported file, so it starts at once."""

    def __init__(self, name: str, case: Case, settings: Settings) -> None:
        super().__init__(name, case, settings)
        self._worker: Worker | None = None
        if settings.device == "cuda":
            environment = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "3"} | dict(os.environ)
            self._worker = Worker("gpu_peers", "PyTorch", name, case, environment=environment)

    def prepare(self) -> None:
        self._worker = self._worker or Worker("cpu_peers", "make_peer", self.name, self.case, self.settings.threads)
        self._worker.wait_until_ready(self.settings.timeout)

    def measure(self) -> float:
        assert self._worker
        timeout = self.settings.timeout
        if "error" not in self.result:
            self.result["version"] = self._worker.call(timeout, "version")
            self.result["error"] = self.case.error_of(self._worker.call(timeout, "outputs"))
        return self._worker.call(timeout, "median_ms", self.settings.seconds)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def likely_modes(case: Case) -> list[str]:
    """The PyTorch modes that can be the fastest."""
    modes = ["fused" if case.network in FUSIBLE else "compile"]
    if case.precision == "fp32":
        modes.append("nchw")
    elif case.network == "ncf":
        modes.append("eager")
    elif case.network == "resnext50_32x4d":
        modes.append("compile")
    return modes


def peer_names(case: Case, settings: Settings) -> list[str]:
    if "none" in settings.peers:
        return []
    if settings.device == "cpu" and case.precision == "bf16":
        return ["openvino", "ingot-fp32"]
    if settings.device == "cpu":
        return [name for name in CPU_PEERS if {name, "likely", "all"} & set(settings.peers)]
    if case.precision == "int8":
        return ["ingot-fp16"]
    modes = [*settings.peers, *(likely_modes(case) if "likely" in settings.peers else [])]
    return [mode for mode in GPU_PEERS if {mode, "all"} & set(modes) and (mode != "fused" or case.network in FUSIBLE)]


def start_contenders(case: Case, settings: Settings) -> list[Contender]:
    """Ingot comes first."""
    peers = [
        Ingot(name, case, settings, name.removeprefix("ingot-"))
        if name.startswith("ingot-")
        else Outsider(name, case, settings)
        for name in peer_names(case, settings)
    ]
    return [Ingot("ingot", case, settings, case.precision), *peers]
