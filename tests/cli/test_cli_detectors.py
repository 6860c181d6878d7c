"""Each family's decoding, against NumPy, on a picture of 200 by 100 and an input of 64 by 64."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from support.detectors import corners, suppress, write_detector
from support.programs import execute
from support.small_models import LENET, noise, write_identity

SIDES = np.array([200, 100] * 2)
THRESHOLD = 0.3


def candidates(draw, count=90):
    return np.concatenate([draw.uniform(20, 44, (count, 2)), draw.uniform(8, 30, (count, 2))], 1)


def from_letterbox(found, top):
    return [(label, score, (box - [0, top, 0, top]) * 200 / 64) for label, score, box in found]


def from_fractions(found):
    return [(label, score, box * SIDES) for label, score, box in found]


def yolox(draw):
    grid = np.array([(x, y, step) for step in (8, 16, 32) for y in range(64 // step) for x in range(64 // step)])
    table = draw.random((len(grid), 8))
    boxes = np.concatenate([table[:, :2] + grid[:, :2], np.exp(table[:, 2:4])], 1) * grid[:, 2:]
    return {"y": table[None]}, from_letterbox(
        suppress(corners(boxes), table[:, 5:] * table[:, 4:5], THRESHOLD, 0.45), 0
    )


def yolov5(draw):
    boxes, scores = candidates(draw), draw.random((90, 4))
    found = suppress(corners(boxes), scores[:, 1:] * scores[:, :1], THRESHOLD, 0.45)
    return {"y": np.hstack([boxes, scores])[None]}, from_letterbox(found, 16)


def yolov8(draw):
    boxes, scores = candidates(draw), draw.random((90, 3))
    return {"y": np.hstack([boxes, scores]).T[None]}, from_letterbox(
        suppress(corners(boxes), scores, THRESHOLD, 0.7), 16
    )


def yolov8_with_tied_classes(draw):
    boxes, scores = candidates(draw), draw.random((90, 2))[:, [0, 1, 0]]
    found = suppress(corners(boxes), scores, THRESHOLD, 0.7)
    return {"y": np.hstack([boxes, scores]).T[None]}, from_letterbox(found, 16)


def yolov8_without_suppression(draw):
    boxes, scores = corners(candidates(draw)), draw.random((90, 3))
    table = np.column_stack([boxes, scores.max(1), scores.argmax(1)])
    return {"y": table[None]}, from_letterbox(suppress(boxes, scores, THRESHOLD, 1), 16)


def best_of(scores):
    return [scores.max(1)[None, :, None], scores.argmax(1)[None, :, None]]


def yolov8_with_key_points(draw):
    boxes, scores = corners(candidates(draw)), draw.random((90, 3))
    table = [boxes[None], *best_of(scores), draw.random((1, 90, 51))]
    return {"y": table}, from_letterbox(suppress(boxes, scores, THRESHOLD, 1), 16)


def detr(draw):
    boxes, logits = candidates(draw) / 64, draw.normal(0, 2, (90, 6))
    scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    found = suppress(corners(boxes), scores[:, :-1], THRESHOLD, 1)
    return {"logits": logits[None], "pred_boxes": boxes[None]}, from_fractions(found)


def rtdetr(draw):
    boxes, logits = candidates(draw) / 64, draw.normal(-2, 2, (90, 5))
    scores = 1 / (1 + np.exp(-logits))
    found = [(label, scores[row, label], corners(boxes)[row]) for row, label in np.argwhere(scores > THRESHOLD)]
    return {"logits": logits[None], "pred_boxes": boxes[None]}, from_fractions(sorted(found, key=lambda each: -each[1]))


def rtdetr_with_two_scores(draw):
    boxes, scores = candidates(draw) / 64, draw.random((90, 2))
    return {"y": [boxes[None], scores[None]]}, from_fractions(suppress(corners(boxes), scores, THRESHOLD, 1))


def rtdetr_with_classes(draw):
    boxes, scores = candidates(draw) / 64, draw.random((90, 2))
    return {"y": [boxes[None], *best_of(scores)]}, from_fractions(suppress(corners(boxes), scores, THRESHOLD, 1))


def ssd(draw):
    boxes, scores = corners(candidates(draw) / 64), draw.random((90, 3))
    outputs = {"boxes": boxes[None, :, [1, 0, 3, 2]], "classes": scores.argmax(1)[None], "scores": scores.max(1)[None]}
    return outputs, from_fractions(suppress(boxes, scores, THRESHOLD, 1))


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(noise(100, 200, 3)).save(tmp_path / "p.png")
    return tmp_path / "p.png"


def boxes_of(model, picture, *flags):
    done = execute("ingot", "run", model, "-i", picture, "--json", "--threshold", THRESHOLD, *flags)
    return json.loads(done.stdout)["boxes"]


YOLOS = [yolox, yolov5, yolov8, yolov8_with_tied_classes, yolov8_without_suppression, yolov8_with_key_points]


@pytest.mark.parametrize("family", [*YOLOS, detr, rtdetr, rtdetr_with_two_scores, rtdetr_with_classes, ssd])
def test_boxes_come_in_the_pictures_pixels(tmp_path, picture, family):
    outputs, wanted = family(np.random.default_rng(0))
    wanted = [(label, score, np.clip(box, 0, SIDES)) for label, score, box in wanted]
    flags = ["--detector", family.__name__.split("_")[0]]
    model = write_detector(tmp_path / "m.onnx", **outputs)
    got = boxes_of(model, picture, *flags)
    assert len(wanted) > 10 and [box["class"] for box in got] == [label for label, _, _ in wanted]
    np.testing.assert_allclose([box["score"] for box in got], [score for _, score, _ in wanted], atol=1e-5)
    np.testing.assert_allclose([box["box"] for box in got], [box for _, _, box in wanted], atol=0.01)
    execute("ingot", "build", model, "-o", tmp_path / "m.ingot", *flags)
    assert boxes_of(tmp_path / "m.ingot", picture) == got


def with_metadata(path, **metadata):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("family", "metadata"),
    [(rtdetr_with_classes, {"names": "{0: 'a', 1: 'b', 2: 'c'}"}), (yolov8_with_key_points, {"task": "pose"})],
)
def test_metadata_tells_a_list_of_boxes_where_the_graph_does_not(tmp_path, picture, family, metadata):
    outputs, wanted = family(np.random.default_rng(0))
    model = with_metadata(write_detector(tmp_path / "m.onnx", y=np.concatenate(outputs["y"], 2)), **metadata)
    got = boxes_of(model, picture, "--detector", family.__name__.split("_")[0])
    assert [box["class"] for box in got] == [label for label, _, _ in wanted]


def test_rotated_boxes_are_refused(tmp_path, picture):
    model = with_metadata(write_detector(tmp_path / "m.onnx", **yolov8(np.random.default_rng(0))[0]), task="obb")
    assert "rotated" in execute("ingot", "run", model, "-i", picture, "--detector", "yolov8", status=1).stderr


def test_names_in_the_metadata_are_labels(tmp_path, picture):
    path = write_detector(tmp_path / "m.onnx", **yolov8(np.random.default_rng(0))[0])
    with_metadata(path, names="""{0: 'cat', 1: "dog's bed", 2: 'a, b'}""")
    execute("ingot", "build", path, "-o", tmp_path / "m.ingot", "--detector", "yolov8", "--overlap", 0.2)
    got = boxes_of(tmp_path / "m.ingot", picture, "--draw", tmp_path / "o.png")
    assert {(box["class"], box["name"]) for box in got} == {(0, "cat"), (1, "dog's bed"), (2, "a, b")}
    assert len(got) < len(boxes_of(path, picture, "--detector", "yolov8"))
    assert Image.open(tmp_path / "o.png").size == (200, 100)
    assert "dog's bed" in execute("ingot", "inspect", tmp_path / "m.ingot").stdout


@pytest.mark.parametrize(("fit", "top"), [("letterbox", 16), ("letterbox-corner", 0)])
def test_a_letterbox_keeps_the_proportions(tmp_path, picture, fit, top):
    model = write_identity(tmp_path / "m.onnx", [1, 64, 64, 3], np.uint8)
    execute("ingot", "run", model, "-i", picture, "--resize", fit, "--padding", 7, "--save", tmp_path)
    wanted = np.full((64, 64, 3), 7)
    wanted[top : top + 32] = Image.open(picture).resize((64, 32), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(np.load(tmp_path / "0.npy")[0], wanted, atol=1)


def test_the_wrong_family_is_named(tmp_path, picture):
    model = write_detector(tmp_path / "m.onnx", **yolov8(np.random.default_rng(0))[0])
    for path, family in [(model, "yolox"), (model, "yolov5"), (model, "detr"), (model, "ssd"), (LENET, "yolov8")]:
        assert (
            "this family gives" in execute("ingot", "run", path, "-i", picture, "--detector", family, status=1).stderr
        )
