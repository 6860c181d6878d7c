"""Detectors that give a fixed table, whatever the picture."""

import numpy as np
from onnx import TensorProto, helper

from support.small_models import node, write_model


def write_detector(path, size=64, **outputs):
    """An output that is a list has its columns joined, and those of integers cast, as in an export."""
    nodes = [node("ReduceMin", ["x"], ["least"], keepdims=0), node("Sub", ["least", "least"], ["zero"])]
    tables = {}

    def give(name, table, dtype=np.float32):
        tables[f"{name}.table"] = dtype(table)
        nodes.append(node("Cast", ["zero"], [f"{name}.zero"], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
        nodes.append(node("Add", [f"{name}.table", f"{name}.zero"], [f"{name}.sum"]))
        nodes.append(node("Cast", [f"{name}.sum"], [name], to=TensorProto.FLOAT))
        return name

    for name, table in outputs.items():
        if isinstance(table, list):
            parts = [
                give(f"{name}.{i}", part, np.int64 if part.dtype.kind == "i" else np.float32)
                for i, part in enumerate(table)
            ]
            nodes.append(node("Concat", parts, [name], axis=2))
        else:
            give(name, table)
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
