"""Boxes, from a detector's engine and a picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _core
from ._context import Context


class Box(NamedTuple):
    """Its edges are in pixels of the picture. `name` is empty if the engine has no labels."""

    label: int
    name: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


def detect(context: Context, picture: NDArray[Any], threshold: float = 0.5) -> list[Box]:
    """Runs an engine that gives detections, with the pre-processing that it remembers. The best box comes first."""
    engine = context.engine
    rows = context.run({engine.inputs[0].name: _core._stored_input(engine, picture)})[engine.outputs[0].name]
    names = dict(enumerate(engine.labels))
    return [
        Box(label, names.get(label, ""), score, *edges)
        for label, score, edges in _core._boxes(engine, picture, rows, threshold)
    ]


def draw_boxes(picture: NDArray[Any], boxes: Sequence[Box]) -> NDArray[Any]:
    """A colour copy of `picture` with each box, its name and its score."""
    names = {box.label: box.name or str(box.label) for box in boxes}
    labels = [names.get(label, "") for label in range(max(names, default=-1) + 1)]
    return _core._draw_boxes(picture, [(box.label, box.score, box[3:]) for box in boxes], labels)
