"""The data of the networks that export_trained.py writes, and how near one set of their results is to another."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Sample = dict[str, np.ndarray]
Samples = Callable[[], Iterator[Sample]]


@dataclass
class Task:
    calibration: Samples
    scored: Samples
    #: Describes the first output for each scored sample, beside FP32's.
    judge: Callable[[np.ndarray, np.ndarray], str]


def every_tenth(count: int) -> tuple[list[int], list[int]]:
    """Those, and the rest."""
    return list(range(0, count, 10)), [i for i in range(count) if i % 10]


def planes(picture: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(picture.transpose(2, 0, 1)[None], np.float32)


def classes(data: Path, mean: list[float], deviation: list[float]) -> Task:
    pictures = np.load(data, mmap_mode="r")
    calibration, scored = every_tenth(len(pictures))

    def samples(indices: list[int]) -> Samples:
        return lambda: ({"x": planes((pictures[i] / np.float32(255) - mean) / deviation)} for i in indices)

    def judge(got: np.ndarray, want: np.ndarray) -> str:
        top, exact = got.argmax(1), want.argmax(1)
        before, after, same = np.mean([exact == scored, top == scored, top == exact], 1)
        return f"top-1 {before:.1%} to {after:.1%}, same class {same:.1%}"

    return Task(samples(calibration), samples(scored), judge)


def embeddings(data: Path) -> Task:
    tokens = dict(np.load(data))
    calibration, scored = every_tenth(len(tokens["input_ids"]))

    def samples(indices: list[int]) -> Samples:
        return lambda: ({name: ids[i : i + 1] for name, ids in tokens.items()} for i in indices)

    def judge(got: np.ndarray, want: np.ndarray) -> str:
        a, b = ((states * tokens["attention_mask"][scored, :, None]).sum(1) for states in (got, want))
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return f"cosine {cosines.mean():.4f}, least {cosines.min():.4f}"

    return Task(samples(calibration), samples(scored), judge)


def overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, for boxes given as left, top, right and bottom."""
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def yolox_boxes(table: np.ndarray, least_score: float) -> np.ndarray:
    """Rows of four edges and a class, after non-maximum suppression."""
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)])
    centres, sizes = (table[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(table[:, 2:4]) * cells[:, 2:]
    rows = np.column_stack([centres - sizes / 2, centres + sizes / 2, table[:, 5:].argmax(1)])
    scores = table[:, 4] * table[:, 5:].max(1)
    kept = np.empty((0, 5))
    for row in rows[np.argsort(-scores)[: (scores > least_score).sum()]]:
        if overlap(row[:4], kept[kept[:, 4] == row[4], :4]).max(initial=0) <= 0.45:
            kept = np.vstack([kept, row])
    return kept


def boxes(data: Path) -> Task:
    pictures = np.load(data)

    def samples(part: str) -> Samples:
        return lambda: ({"images": planes(picture)} for picture in pictures[part])

    def found(got: np.ndarray, want: np.ndarray, least_score: float) -> list[bool]:
        pairs = [(yolox_boxes(a, least_score), yolox_boxes(b, 0.5)) for a, b in zip(got, want, strict=True)]
        return [overlap(row[:4], a[a[:, 4] == row[4], :4]).max(initial=0) >= 0.6 for a, b in pairs for row in b]

    def judge(got: np.ndarray, want: np.ndarray) -> str:
        usual, strict = found(got, want, 0.3), found(got, want, 0.5)
        return f"of {len(usual)} boxes over 0.5, finds {np.mean(usual):.1%} over 0.3 and {np.mean(strict):.1%} over 0.5"

    return Task(samples("train"), samples("validation"), judge)


def load_task(description: Path) -> Task:
    facts = json.loads(description.read_text())
    makers: dict[str, Callable[..., Task]] = {"classes": classes, "embeddings": embeddings, "boxes": boxes}
    return makers[facts.pop("task")](description.parent / facts.pop("data"), **facts)
