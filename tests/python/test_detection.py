import numpy as np
import pytest

import ingot
from support.detectors import write_detector


def test_boxes_from_an_engine_that_remembers_its_decoding(tmp_path):
    table = np.zeros((1, 6, 20))
    table[0, :, :3] = np.transpose([[32, 32, 16, 8, 0, 0.9], [33, 32, 16, 8, 0, 0.8], [8, 20, 8, 8, 0.95, 0]])
    ingot.load(write_detector(tmp_path / "m.onnx", y=table), detector="yolov8").engine.save(tmp_path / "m.ingot")
    picture = np.zeros((64, 128, 3), np.uint8)
    boxes = ingot.detect(ingot.load(tmp_path / "m.ingot"), picture)
    assert [box.label for box in boxes] == [0, 1]
    assert [box[2:] for box in boxes] == [pytest.approx((0.95, 8, 0, 24, 16)), pytest.approx((0.9, 48, 24, 80, 40))]
    drawn = ingot.draw_boxes(picture, boxes)
    assert drawn[32, 47:50].any() and not drawn[50:].any() and not picture.any()
