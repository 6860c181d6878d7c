"""One worker's model: samples in, results that JSON can hold out. It does not depend on Ray."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ingot
from ingot import _core

Sample = dict[str, NDArray[Any]]
Result = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    precision: str | None = None
    threads: int = 1
    batch_size: int = 16
    preprocessing: dict[str, Any] = field(default_factory=dict)
    top: int | None = None
    labels: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> int:
        return int(self.device == "cuda")


def _to_json(array: NDArray[Any]) -> Any:
    """JSON has no infinity or NaN, so those become null."""
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array.astype(object), np.array(None))).tolist()


class Predictor:
    def __init__(self, engine: ingot.Engine, settings: Settings) -> None:
        self._settings = settings
        self._context = ingot.Context(engine, settings.device, settings.precision, settings.threads)
        self._inputs = engine.inputs
        self._first_output = engine.outputs[0].name
        # The first axis is taken for the batch if every input and output agrees on it.
        firsts = {port.shape[0] if port.shape else None for port in (*engine.inputs, *engine.outputs)}
        self._batch = firsts.pop() if len(firsts) == 1 else None
        self._can_batch = functools.lru_cache(1024)(lambda rows, shapes: engine.can_batch(rows, dict(shapes)))

    def sample_from_picture(self, picture: NDArray[Any]) -> Sample:
        if len(self._inputs) != 1:
            raise ingot.Error(f"a picture can feed only a model with one input, and this has {len(self._inputs)}")
        sample = _core._stored_input(self._context.engine, picture, **self._settings.preprocessing)
        return {self._inputs[0].name: sample}

    def predict(self, samples: list[Sample]) -> list[Result | ingot.Error]:
        """Runs samples of equal shapes together, if none can affect another. One that fails gets its own error."""
        groups: dict[object, list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            joins = self._batch is not None and all(array.shape[:1] == (1,) for array in sample.values())
            shapes = tuple(sample[name].shape for name in sorted(sample))
            groups[shapes if joins else index].append(index)
        size = self._batch if self._batch and self._batch > 0 else self._settings.batch_size
        results: dict[int, Result | ingot.Error] = {}
        for indices in groups.values():
            for start in range(0, len(indices), size):
                chosen = indices[start : start + size]
                results.update(zip(chosen, self._predict_together([samples[i] for i in chosen]), strict=True))
        return [results[index] for index in range(len(samples))]

    def _predict_together(self, samples: list[Sample]) -> list[Result | ingot.Error]:
        try:
            if len(samples) == 1 or self._are_independent(samples):
                return [self._describe(outputs) for outputs in self._run(samples)]
        except ingot.Error as error:
            if len(samples) == 1:
                return [error]
        return [self._predict_together([sample])[0] for sample in samples]

    def _are_independent(self, samples: list[Sample]) -> bool:
        shapes = tuple((name, array.shape) for name, array in samples[0].items())
        return self._can_batch(max(len(samples), self._batch or 0), shapes)

    def _run(self, samples: list[Sample]) -> list[Sample]:
        is_single = all(array.shape[:1] == (1,) for array in samples[0].values())
        rows = max(len(samples), self._batch or 0) if is_single else 1
        if rows == 1:
            return [self._context.run(samples[0])]
        filled = samples + samples[-1:] * (rows - len(samples))
        outputs = self._context.run({name: np.concatenate([sample[name] for sample in filled]) for name in samples[0]})
        if any(len(array) != rows for array in outputs.values()):
            raise ingot.Error("the outputs' first axis is not the batch")
        return [{name: array[row : row + 1] for name, array in outputs.items()} for row in range(len(samples))]

    def _describe(self, outputs: Sample) -> Result:
        if self._settings.top is None:
            return {"outputs": {name: _to_json(array) for name, array in outputs.items()}}
        rows = ingot.top_classes(outputs[self._first_output], self._settings.top)
        if len(rows) != 1:
            raise ingot.Error(f"the best classes are given for one sample at a time, but this has {len(rows)}")
        return {"top": [self._describe_class(index, score) for index, score in rows[0]]}

    def _describe_class(self, index: int, score: float) -> Result:
        labels = self._settings.labels
        label = {"label": labels[index]} if index < len(labels) else {}
        return {"class": index, **label, "score": _to_json(np.array(score))}
