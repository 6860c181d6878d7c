import json
import re

import numpy as np
import pytest

from support.model_files import caffemodel, write_picture
from support.programs import application, assert_keeps_its_inputs, run_model, shared

# Two by two priors that stay where they are. Class 1 is a red cell, and class 2 a blue one.
NETWORK = """input: "data" input_shape { dim: [1, 3, 8, 8] }
layer { name: "loc" type: "Convolution" bottom: "data" top: "loc"
        convolution_param { num_output: 4 kernel_size: 4 stride: 4 bias_term: false } }
layer { name: "conf" type: "Convolution" bottom: "data" top: "conf"
        convolution_param { num_output: 3 kernel_size: 4 stride: 4 bias_term: false } }
layer { type: "Softmax" bottom: "conf" top: "conf" }
layer { type: "Permute" bottom: "conf" top: "scores" permute_param { order: [0, 2, 3, 1] } }
layer { type: "PriorBox" bottom: "loc" bottom: "data" top: "priors" prior_box_param { min_size: 5 } }
layer { type: "DetectionOutput" bottom: "loc" bottom: "scores" bottom: "priors" top: "rows" %s
        detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 6 confidence_threshold: 0.5
                                 nms_param { nms_threshold: 0.45 top_k: 10 } } }
"""
MODEL = ("-m", "net.prototxt", "-w", "net.caffemodel")


def found(text):
    """Each box as its label, and its score and corners."""
    rows = re.findall(r"^  (.+?) +(\S+)  \((\S+), (\S+)\) to \((\S+), (\S+)\)$", text, re.MULTILINE)
    return [(row[0], [float(number) for number in row[1:]]) for row in rows]


@pytest.fixture
def folder(tmp_path):
    colours = np.zeros((3, 3, 4, 4))
    colours[1, 2] = colours[2, 0] = 0.004
    (tmp_path / "net.prototxt").write_text(NETWORK % "")
    (tmp_path / "net.caffemodel").write_bytes(caffemodel({"loc": [np.zeros((4, 3, 4, 4))], "conf": [colours]}))
    (tmp_path / "in").mkdir()
    for name, (cell, channel) in {
        "a": (np.s_[:40, 80:], 0),
        "b": (np.s_[40:, :80], 2),
        "c": (np.s_[:0, :0], 0),
    }.items():
        pixels = np.full((80, 160, 3), [123, 117, 104])
        pixels[(*cell, channel)] = 255
        write_picture(tmp_path / f"in/{name}.ppm", pixels)
    return tmp_path


def assert_finds_both_cells(text, labels=("aeroplane", "bicycle")):
    assert [(label, row[1:]) for label, row in found(text)] == list(
        zip(labels, [[70, 0, 160, 45], [0, 35, 90, 80]], strict=True)
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--save-engine net.caffemodel",
        "--save-engine in/b.ppm",
        "--precision int8 --recalibrate --calibration-cache net.prototxt",
        "-o in",
    ],
)
def test_no_input_is_replaced(folder, flags):
    (folder / "in/a_boxes.png").write_bytes((folder / "in/c.ppm").read_bytes())
    assert_keeps_its_inputs(folder, "ingot-ssd", *MODEL, "-i", "in", *flags.split())


def test_batches_labels_pictures_and_saved_engine(folder):
    done = application("ssd", *MODEL, "-i", "in", "-b", 2, "-o", "out", "--save-engine", "ssd.ingot", cwd=folder)
    assert_finds_both_cells(done.stdout)
    assert "in/c.ppm: 0 found" in done.stdout
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["a_boxes.png", "b_boxes.png", "c_boxes.png"]
    (folder / "labels.txt").write_text("nothing\nred one\nblue one")
    done = application("ssd", "--load-engine", "ssd.ingot", "-i", "in", "--labels", "labels.txt", cwd=folder)
    assert_finds_both_cells(done.stdout, ["red one", "blue one"])


def test_int8_calibrates_once(folder):
    for message in ("is saved in ingot-ssd.calibration", "is read from ingot-ssd.calibration"):
        done = application("ssd", *MODEL, "-i", "in", "--mode", "INT8", "--calibrate", "in", cwd=folder)
        assert message in done.stderr
        assert_finds_both_cells(done.stdout)


@pytest.mark.parametrize(("second_top", "right"), [("", 1.0625), ('top: "keep_count"', 1)])
def test_only_tensorrts_dialect_clips(folder, second_top, right):
    (folder / "net.prototxt").write_text(NETWORK % second_top)
    data = np.zeros((2, 3, 8, 8), np.float32)
    data[1, 2, :4, 4:] = 100
    got = run_model(folder / "net.prototxt", {"data": data}, "--weights", folder / "net.caffemodel")
    assert got["keep_count"].tolist() == [0, 1]
    assert got["rows"].shape == (2, 1, 6, 7)
    assert got["rows"][1, 0, 0, [0, 1, 3, 5]].tolist() == [1, 1, 0.4375, right]


def uav448(folder, *arguments):
    data = shared("data/ssd/uav448")
    files = ["-m", data / "UAV_448.prototxt", "-w", data / "UAV_448.caffemodel", "-i", data / "UAV2.ppm"]
    got = np.array([row for _, row in found(application("ssd", *files, *arguments, cwd=folder).stdout)])
    want = np.array(json.loads((data / "expected.json").read_text())["images"]["UAV2.ppm"]["detection_out"])
    return got, want[:, 2:] * [1, 448, 448, 448, 448]


def test_trained_model(tmp_path):
    got, want = uav448(tmp_path)
    assert len(got) == 9
    assert (np.abs(got - want[:9]) <= [1e-4, 0.06, 0.06, 0.06, 0.06]).all()  # as printed


@pytest.mark.parametrize("mode", ["FP16", "INT8"])
def test_trained_model_in_lower_precision(tmp_path, mode):
    got, want = uav448(tmp_path, "--mode", mode)
    for box in want[want[:, 0] > 0.7, 1:]:
        common = (np.minimum(box[2:], got[:, 3:]) - np.maximum(box[:2], got[:, 1:3])).clip(0).prod(1)
        assert (common / ((box[2:] - box[:2]).prod() + (got[:, 3:] - got[:, 1:3]).prod(1) - common)).max() >= 0.8
