"""Real Caffe, UFF and TFLite models against their expected results, and SSDs against OpenCV's Caffe reader."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from support.model_files import caffemodel
from support.plain_layers import seeded
from support.programs import DEVICE, INGOT, assert_close, run_model, shared


@pytest.mark.parametrize("kind", ["caffe", "uff", "tflite"])
def test_cases(kind):
    cases = sorted(shared("cases").glob(f"{kind}_*"))
    assert cases
    command = [sys.executable, shared("check_cases.py"), INGOT, *cases, "--", "--device", DEVICE, "--no-fallback"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_movielens_probabilities():
    lists = re.findall(r"items : (.*)", shared("data/movielens/movielens_ratings.txt").read_text())
    items = np.array([json.loads(text) for text in lists], np.int32)
    users = np.arange(128, dtype=np.int32).repeat(100).reshape(items.shape)
    got = run_model(shared("data/movielens/sampleMovieLens.uff"), {"user_input": users, "item_input": items})
    want = np.load(shared("data/movielens/expected_probabilities.npy"))
    assert_close(got["prediction/Sigmoid"], want[..., None], 2e-6)


def test_uav448():
    folder = shared("data/ssd/uav448")
    pixels = np.frombuffer((folder / "UAV2.ppm").read_bytes()[-448 * 448 * 3 :], np.uint8).reshape(1, 448, 448, 3)
    data = np.float32(pixels[..., ::-1] - [104, 117, 123]).transpose(0, 3, 1, 2).copy()
    got = run_model(folder / "UAV_448.prototxt", {"data": data}, "--weights", folder / "UAV_448.caffemodel")
    want = json.loads((folder / "expected.json").read_text())["images"]["UAV2.ppm"]
    assert got["keep_count"].dtype == np.int32
    assert got["keep_count"].tolist() == [want["keep_count"]]
    padding = [[0, -1, 0, 0, 0, 0, 0]] * (200 - want["keep_count"])
    assert_close(got["detection_out"], [[want["detection_out"] + padding]], 2e-5)


def seeded_blobs(prototxt):
    """Weights that keep activations near 1 in size. Knows just enough of the layers of the three SSD files."""
    random = np.random.default_rng(1)
    channels, blobs = {"data": 3}, {}
    for layer in re.split(r"\blayer\s*\{", re.sub("#.*", "", prototxt))[1:]:

        def setting(name, default=None, layer=layer):
            found = re.search(rf'\b{name}: *"?([^\s"]+)', layer)
            return found[1] if found else default

        name, kind, inputs = setting("name"), setting("type"), channels.get(setting("bottom"))
        outputs = channels[setting("top")] = int(setting("num_output", inputs or 3))
        near_one, near_zero = random.uniform(0.8, 1.2, outputs), random.normal(0, 0.1, outputs)
        if kind == "Convolution":
            shape = [outputs, inputs // int(setting("group", 1))] + [int(setting("kernel_size"))] * 2
            weights = random.standard_normal(shape, np.float32) * np.sqrt(2 / np.prod(shape[1:]), dtype=np.float32)
            blobs[name] = [weights] if setting("bias_term") == "false" else [weights, near_zero]
        elif kind == "BatchNorm":
            blobs[name] = [near_zero * 3, near_one * 3, [3]]
        elif kind == "Scale":
            blobs[name] = [near_one, near_zero]
        elif kind == "Normalize":
            blobs[name] = [20 * near_one]
    return blobs


TENSORS = ["mbox_loc", "mbox_conf_flatten", "mbox_priorbox", "detection_out"]


def outside_results(model, weights, data):
    """OpenCV's, or, where it cannot read Caffe, the CPU's for another device to be checked against."""
    try:
        import cv2  # noqa: PLC0415

        read = cv2.dnn.readNetFromCaffe
    except (ImportError, AttributeError):
        if DEVICE == "cpu":
            pytest.skip("needs OpenCV 4")
        return run_model(model, {"data": data}, "--weights", weights, outputs=TENSORS, device="cpu")
    # OpenCV knows neither TensorRT's second top nor its way of flattening.
    text = model.read_text().replace('top: "keep_count"', "")
    flat = r"reshape_param\s*\{\s*shape\s*\{\s*dim: 0\s*dim: -1\s*dim: 1\s*dim: 1"
    text = re.sub(flat, "reshape_param { shape { dim: 0 dim: -1", text)
    weights.with_suffix(".prototxt").write_text(text)
    net = read(str(weights.with_suffix(".prototxt")), str(weights))
    net.setInput(data)
    return dict(zip(TENSORS, net.forward(TENSORS), strict=True))


def real_rows(rows):
    rows = rows.reshape(-1, 7)
    return rows[(rows[:, 1] > 0) & (rows[:, 2] > 0)].copy()


@pytest.mark.parametrize("name", ["ssd", "mobilenet_ssd_deploy", "mobilenet_ssd_deploy_bn"])
def test_ssd_with_seeded_weights(tmp_path, name):
    model, weights = shared(f"data/ssd/{name}.prototxt"), tmp_path / "seeded.caffemodel"
    weights.write_bytes(caffemodel(seeded_blobs(model.read_text())))
    data = seeded(1, 3, 300, 300)
    want = outside_results(model, weights, data)
    got = run_model(model, {"data": data}, "--weights", weights, outputs=TENSORS)
    for tensor, tolerance in zip(TENSORS[:3], [1e-4, 1e-4, 1e-6], strict=True):
        assert_close(got[tensor].ravel(), want[tensor].ravel(), tolerance)
    if name == "ssd":
        assert_close(got["mbox_priorbox"].reshape(2, -1, 4), np.load(shared("data/ssd/ssd300_priors.npy")), 1e-6)

    rows, wanted_rows = real_rows(got["detection_out"]), real_rows(want["detection_out"])
    if name == "ssd":
        wanted_rows[:, 3:] = wanted_rows[:, 3:].clip(0, 1)
    assert len(rows) == len(wanted_rows) >= 20
    assert (np.diff(rows[:, 2]) <= 0).all()
    assert np.abs(rows[:, None] - wanted_rows).max(2).min(0).max() < 1e-4
