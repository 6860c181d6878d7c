"""`ingot eval`, against pycocotools and scikit-learn."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import roc_auc_score

from support.programs import execute
from support.small_models import DIGITS, LENET, node, write_identity, write_model


def rows(*arguments, **options):
    return json.loads(execute("ingot", "eval", *arguments, "--json", **options).stdout)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


def test_classes_by_folder_and_precisions_side_by_side(tmp_path):
    for digit in range(10):
        save(tmp_path / f"{3 if digit == 8 else digit}/{digit}.png", Image.open(DIGITS / f"{digit}.png"))
    exact, rounded = rows(LENET, "-i", tmp_path, "--precision", "fp32,int8", "--calibrate", DIGITS)
    assert [(row["precision"], row["pictures"], row["top1"]) for row in (exact, rounded)] == [
        ("fp32", 10, 0.9),
        ("int8", 10, 0.9),
    ]
    assert exact["error"] == 0 < rounded["error"] and rounded["same_class"] == 1
    assert "top5" in execute("ingot", "eval", LENET, "-i", tmp_path).stdout


def test_folders_that_name_no_class(tmp_path):
    save(tmp_path / "cats/a.png", np.zeros((4, 4)))
    assert "--labels" in execute("ingot", "eval", LENET, "-i", tmp_path, status=1).stderr


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_mean_average_precision(tmp_path, form):
    """Each picture is its own table of boxes."""
    draw, pictures, truths = np.random.default_rng(1), [], []
    for number in range(20):
        corners = draw.integers(2, 30, (8, 2))
        boxes = np.hstack([corners, corners + draw.integers(8, 30, (8, 2))])
        labels = draw.integers(0, 3, 8)
        table = np.zeros((64, 64))
        table[:16, :4] = np.vstack([boxes, boxes]) + draw.integers(-2, 3, (16, 4))
        table[:16, 4:6] = np.column_stack([draw.integers(1, 256, 16), [*labels, *draw.integers(0, 3, 8)]])
        save(tmp_path / f"images/{number:02}.png", table)
        pictures.append({"id": number, "file_name": f"{number:02}.png"})
        lines = []
        for label, box in zip(labels[:6].tolist(), boxes, strict=False):
            size, is_crowd = box[2:] - box[:2], form == "coco" and draw.random() < 0.1
            truth = {"image_id": number, "category_id": label, "bbox": [*box[:2].tolist(), *size.tolist()]}
            truths.append(truth | {"id": len(truths) + 1, "area": 1, "iscrowd": int(is_crowd)})
            lines.append(" ".join(map(str, [label, *(box[:2] + size / 2) / 64, *size / 64])))
        (tmp_path / "labels").mkdir(exist_ok=True)
        (tmp_path / f"labels/{number:02}.txt").write_text("\r\n".join(lines))
    notes = {"images": pictures, "annotations": truths, "categories": [{"id": i} for i in range(3)], "info": {}}
    (tmp_path / "coco.json").write_text(json.dumps(notes))
    nodes = [node("Slice", ["x", "from", "to"], ["s"]), node("Squeeze", ["s", "one"], ["t"])]
    constants = {"from": [0] * 4, "to": [1, 1, 16, 6], "one": [1], "scale": np.float32([1, 1, 1, 1, 1 / 256, 1])}
    nodes.append(node("Mul", ["t", "scale"], ["y"]))
    model = write_model(tmp_path / "m.onnx", nodes, {"x": [1, 1, 64, 64]}, ["y"], constants)

    flags = [model, "-i", tmp_path / "images", "--detector", "yolov8", "--scale", 1]
    found = [
        {"image_id": number, "category_id": box["class"], "score": box["score"], "bbox": [x, y, right - x, bottom - y]}
        for number, line in enumerate(execute("ingot", "run", *flags, "--json", "--threshold", 0).stdout.splitlines())
        for box in json.loads(line)["boxes"]
        for x, y, right, bottom in [box["box"]]
    ]
    truth = COCO(tmp_path / "coco.json")
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    (row,) = rows(*flags, *(["--annotations", tmp_path / "coco.json"] if form == "coco" else []))
    assert 0.05 < row["map"] < row["map50"] < 0.95
    assert [row["map"], row["map50"]] == pytest.approx(judge.stats[:2].tolist(), abs=1e-6)


def test_areas_under_the_curve(tmp_path):
    draw = np.random.default_rng(2)
    masks = draw.random((30, 8, 8)) < 0.2
    masks[:12] = False
    maps = draw.integers(0, draw.integers(20, 40, (30, 1, 1)), masks.shape) + 6 * masks
    for number, (pixels, mask) in enumerate(zip(maps, masks, strict=True)):
        save(tmp_path / f"test/{'good' if number < 12 else 'crack'}/{number}.png", pixels)
        if number >= 12:
            save(tmp_path / f"ground_truth/crack/{number}_mask.png", 255 * mask)
    (row,) = rows(write_identity(tmp_path / "m.onnx", [1, 1, 8, 8]), "-i", tmp_path)
    assert row["picture_auroc"] == pytest.approx(roc_auc_score(np.arange(30) >= 12, maps.max((1, 2))), abs=1e-9)
    assert row["pixel_auroc"] == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-9)
