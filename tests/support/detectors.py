"""Detectors that give a fixed table, whatever the picture."""

import numpy as np

from support.small_models import node, write_model


def write_detector(path, size=64, **outputs):
    nodes = [node("ReduceMin", ["x"], ["least"], keepdims=0), node("Sub", ["least", "least"], ["zero"])]
    nodes += [node("Add", [f"{name}.table", "zero"], [name]) for name in outputs]
    tables = {f"{name}.table": np.float32(table) for name, table in outputs.items()}
    return write_model(path, nodes, {"x": [1, 3, size, size]}, list(outputs), tables)


def corners(table):
    return np.concatenate([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2], 1)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(boxes, scores, threshold, most_overlap):
    """The (class, score, box) of each candidate that stays, by its best class."""
    kept = []
    for row in np.argsort(-scores.max(1)):
        label, score = scores[row].argmax(), scores[row].max()
        if score > threshold and all(c != label or overlap(box, boxes[row]) <= most_overlap for c, _, box in kept):
            kept.append((label, score, boxes[row]))
    return kept
