"""Loading and running."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _core, _gpu
from ._core import Calibration, Engine, LayerInfo, PlanInfo, Port
from ._error import Error

Arrays = Mapping[str, Any]
"""NumPy arrays, or tensors of any library that speaks DLPack, by name."""

Shapes = Mapping[str, Sequence[int]]


def as_dict(arrays: Arrays) -> dict[str, Any]:
    if type(arrays) is dict:
        return arrays
    if not isinstance(arrays, Mapping):
        raise Error(f"arrays go by name, as in {{'x': array}}, not as a {type(arrays).__name__}")
    return dict(arrays)


class Context:
    """Runs an engine on one device. Threads that share a context take turns; give each its own to run at once."""

    def __init__(
        self,
        engine: Engine,
        device: str = "cpu",
        precision: str | None = None,
        threads: int = 0,
        *,
        allow_fallback: bool = True,
        memory_limit: int = 0,
        tune: bool = False,
    ) -> None:
        """`precision` replaces the engine's. 0 `threads` means one per core, and 0 `memory_limit` bytes no limit."""
        self.__setstate__((engine, (device, precision, threads, allow_fallback, memory_limit, tune)))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.engine, self._settings, *self._feeds.items()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.engine: Engine = state[0]
        self._settings: tuple[Any, ...] = state[1]
        options = _core.ContextOptions(*self._settings)
        self.device: str = options.device
        self._native = _core.Context(self.engine, options)
        self._is_gpu = self.device.startswith("cuda")
        self._feeds: dict[str, str] = dict(self.engine._states)  # by input
        self._returned = [port for port in self.outputs if port.name not in self._feeds.values()]
        for input_name, output in state[2:]:
            if self._feeds.get(input_name) != output:
                self.feed_back(output, input_name)

    @property
    def inputs(self) -> list[Port]:
        return self.engine.inputs

    @property
    def outputs(self) -> list[Port]:
        return self.engine.outputs

    def run(self, inputs: Arrays, out: Arrays | None = None) -> dict[str, Any]:
        """Runs on `inputs`, waits, and returns every output by name.

        Outputs are written to the arrays in `out`. The others are new: PyTorch CUDA tensors if an input is one, and
        otherwise NumPy arrays.
        """
        inputs = as_dict(inputs)
        out = {} if out is None else as_dict(out)
        if self._is_gpu and any(map(_gpu.is_on_gpu, (*inputs.values(), *out.values()))):
            return _gpu.run(self._native, self._returned, inputs, out)
        if not out:
            return self._native.run(inputs)
        return self._native.run_into(inputs, out, [port.name for port in self._returned if port.name not in out]) | out

    def feed_back(self, output: str, input: str) -> None:
        """From now on each run takes `input` from the `output` of the run before, which stays on the device.

        Give the input once to start, and again to start over. `run` leaves such an output out; `state` fetches it.
        """
        self._native.feed_back(output, input)
        self._feeds[input] = output
        self._returned = [port for port in self.outputs if port.name not in self._feeds.values()]

    def state(self, output: str) -> Any:
        """A copy of what the last run gave for an output that is fed back."""
        if output not in self._feeds.values():
            raise Error(f"output '{output}' is not fed back")
        return self._native.state(output)[output]

    def release_scratch(self) -> None:
        """Frees the working memory; the next run gets it again. Weights, plans and what is fed back stay."""
        self._native.release_scratch()

    def enqueue(self, inputs: Arrays, out: Arrays | None = None, stream: Any = None) -> dict[str, Any]:
        """Queues a run on GPU tensors and returns its outputs without waiting, as PyTorch's own operators do.

        `stream` is a PyTorch or CuPy stream, or a `cudaStream_t` as a number; by default it is PyTorch's current one.
        Errors that depend on the data come from `synchronize`.
        """
        return _gpu.enqueue(self._native, self.outputs, as_dict(inputs), as_dict({} if out is None else out), stream)

    def synchronize(self) -> None:
        """Waits for all that was enqueued."""
        self._native.synchronize()

    def prepare(self, shapes: Shapes | None = None) -> PlanInfo:
        """Plans for these input shapes ahead of the first run."""
        return self._native.prepare(dict(shapes or {}))

    def profile(self, inputs: Arrays, runs: int = 10) -> list[LayerInfo]:
        """Each layer's median time."""
        return self._native.profile(as_dict(inputs), runs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the engine, with the kernels that have been prepared so far."""
        self.engine.save(path)


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    precision: str | None = None,
    threads: int = 0,
    *,
    weights: str | os.PathLike[str] | None = None,
    shapes: Shapes | None = None,
    outputs: Sequence[str] = (),
    calibration: Calibration | None = None,
    use_cached_code: bool = True,
    allow_fallback: bool = True,
    memory_limit: int = 0,
    tune: bool = False,
    inputs: Sequence[str] = (),
    detector: str | None = None,
) -> Context:
    """Readies an `.ingot`, `.onnx`, `.pt2`, `.xml`, `.tflite`, `.prototxt` or `.uff` file to run.

    `weights` is Caffe's `.caffemodel`. `shapes` settles the shapes of inputs, and `outputs` names any tensors to have
    in place of the model's own. With a `calibration`, the model is quantised to INT8. `inputs` names those that
    will be given, for ONNX inputs that have defaults and for TFLite's signatures. `detector` is a family, for `detect`.
    """
    if Path(path).suffix.lower() == ".ingot":
        if weights or shapes or outputs or calibration:
            raise Error(f"{path}: a built engine takes no 'weights', 'shapes', 'outputs' or 'calibration'")
        engine = Engine.load(path, use_cached_code=use_cached_code)
    else:
        graph = _core.import_model(path, weights=weights, shapes=dict(shapes or {}), outputs=outputs, inputs=inputs)
        if calibration:
            engine = Engine(_core.quantize(graph, calibration), precision or "int8")
        else:
            engine = Engine(graph, precision or "fp32")
        del graph  # It would keep the weights as they are given, beside their packed form.
    if detector:
        engine = Engine(_core.add_detector(engine.graph(), detector), engine.precision, fp32_layers=["detector"])
    return Context(
        engine, device, precision, threads, allow_fallback=allow_fallback, memory_limit=memory_limit, tune=tune
    )
