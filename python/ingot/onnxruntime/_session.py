import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._context import Context
from ._errors import Fail, InvalidArgument, translated
from ._options import Providers, RunOptions, SessionOptions, place, refuse
from ._values import IOBinding, OrtValue, type_name


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        if self._sess_options.optimized_model_filepath or self._sess_options.enable_profiling:
            refuse("writing an optimised model or a profile")
        # Subclasses have attributes of their own, so these are kept apart from them.
        self.__engine = self.__build(())
        self.__header = json.loads(self.__engine.metadata.get("ingot.onnx", "{}"))
        self.__types = self.__header.get("defaults", {}) | {port.name: port.dtype for port in self.__engine.inputs}
        self.__outputs = [port.name for port in self.__engine.outputs]
        InferenceSession.set_providers(self, providers, provider_options)

    def __build(self, overridden: Sequence[str]) -> _core.Engine:
        with translated():
            if self._model_path is None:
                return _core.Engine(_core._import_onnx(self._model_bytes or b"", overridden))
            suffix = Path(self._model_path).suffix.lower()
            if suffix == ".ingot":
                return _core.Engine.load(self._model_path)
            if suffix != ".onnx" and os.path.isfile(self._model_path):
                return _core.Engine(_core._import_onnx(Path(self._model_path).read_bytes(), overridden))
            return _core.Engine(_core.import_model(self._model_path, inputs=overridden))

    def __context_for(self, overridden: tuple[str, ...]) -> Context:
        """Initializers that are given as inputs are no constants, so each set of them has its own engine."""
        if overridden not in self.__contexts:
            engine = self.__build(overridden) if overridden else self.__engine
            options, placement = self._sess_options, self.__placement
            may_fall_back = options._entries.get("session.disable_cpu_ep_fallback") != "1"
            with translated():
                self.__contexts[overridden] = Context(
                    engine,
                    placement.device,
                    placement.precision,
                    options.intra_op_num_threads,
                    allow_fallback=may_fall_back,
                )
        return self.__contexts[overridden]

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self.__placement = place(providers, provider_options)
        self._provider_options = self.__placement.providers
        self._providers = list(self._provider_options)
        self.__contexts: dict[tuple[str, ...], Context] = {}
        self.__context_for(())

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """A session never moves to other providers."""

    def enable_fallback(self) -> None:
        """A session never moves to other providers."""

    def __describe(self, name: str, dtype: str, known: Sequence[int] | None) -> NodeArg:
        if name in self.__header.get("keys", {}):
            return NodeArg(name, "seq(map(int64,tensor(float)))", [])
        sizes = self.__header.get("shapes", {}).get(name, [None if size < 0 else size for size in known or []])
        return NodeArg(name, type_name(dtype), [self._sess_options._sizes.get(size, size) for size in sizes])

    def get_inputs(self) -> list[NodeArg]:
        return [self.__describe(port.name, port.dtype, port.shape) for port in self.__engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self.__describe(port.name, port.dtype, port.shape) for port in self.__engine.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self.__describe(name, dtype, None) for name, dtype in self.__header.get("defaults", {}).items()]

    def get_modelmeta(self) -> ModelMetadata:
        own = {key: text for key, text in self.__engine.metadata.items() if not key.startswith("ingot.")}
        return ModelMetadata(own, **{key: value for key, value in self.__header.items() if not isinstance(value, dict)})

    def __checked(self, name: str, value: Any) -> Any:
        if name not in self.__types:
            raise InvalidArgument(f"Invalid input name: {name}")
        if isinstance(value, OrtValue):
            value = value._array
        elif not hasattr(value, "__dlpack__"):
            value = np.asarray(value, None if isinstance(value, np.generic) else self.__types[name])
        if self._sess_options._sizes:
            sizes = self.__describe(name, "", None).shape
            if any(isinstance(size, int) and size != given for size, given in zip(sizes, value.shape, strict=False)):
                raise InvalidArgument(f"input '{name}' has shape {sizes}, but {list(value.shape)} is given")
        return value

    def __compute(
        self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None, out: dict[str, Any]
    ) -> list[Any]:
        if missing := [port.name for port in self.__engine.inputs if port.name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        for name in set(names).difference(self.__outputs):
            raise InvalidArgument(f"Invalid output name: {name}")
        if options and options.terminate:
            raise Fail("Exiting due to terminate flag being set to true.")
        inputs = {name: self.__checked(name, value) for name, value in feed.items()}
        context = self.__context_for(tuple(name for name in self.__header.get("defaults", ()) if name in feed))
        with translated():
            outputs = context.run(inputs, out)
        return [outputs[name] for name in names]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        names = output_names or self.__outputs
        arrays = [OrtValue(array).numpy() for array in self.__compute(names, input_feed, run_options, {})]
        keys = self.__header.get("keys", {})
        return [
            [dict(zip(keys[name], row, strict=True)) for row in array.tolist()] if name in keys else array
            for name, array in zip(names, arrays, strict=True)
        ]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(
            map(OrtValue, self.__compute(output_names or self.__outputs, input_dict_ort_values, run_options, {}))
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                outputs, error = self.run(output_names, input_feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        out = {name: array for name, array in iobinding._outputs.items() if array is not None}
        iobinding._results = list(
            map(OrtValue, self.__compute(list(iobinding._outputs), iobinding._inputs, run_options, out))
        )
