"""The calibration flags and `ingot compare`."""

import json
import shutil

import numpy as np
import pytest

from support.programs import DEVICE, ROOT, execute

LENET = ROOT / "demo/lenet.onnx"
DIGITS = ROOT / "demo/digits"
SEVEN = DIGITS / "7.png"
INT8 = ["--precision", "int8"]


def command(*arguments, status=0):
    return execute("ingot", *arguments, "--device", DEVICE, "--no-fallback", status=status)


def built(folder, *arguments):
    # Built for the CPU, whose engine files hold nothing but the network.
    done = execute("ingot", "build", LENET, "-o", folder / "net.ingot", *INT8, *arguments)
    return (folder / "net.ingot").read_bytes(), done.stderr


def comparison(*arguments, model=LENET):
    return json.loads(command("compare", model, "-i", SEVEN, "--json", *arguments).stdout)


@pytest.mark.parametrize("method", ["mse", "entropy", "percentile", "minmax"])
def test_one_flag_calibrates(tmp_path, method):
    flags = [*INT8, "--calibrate", DIGITS, "--calibration-method", method]
    command("run", LENET, "-i", DIGITS, "--save", tmp_path, *flags)
    assert np.load(tmp_path / "0.npy").argmax(1).tolist() == list(range(10))


def test_a_cache_stands_in_for_the_data(tmp_path):
    cache = ["--calibration-cache", tmp_path / "cache"]
    fresh, _ = built(tmp_path, "--calibrate", DIGITS, *cache)
    assert built(tmp_path, *cache)[0] == fresh
    built(tmp_path, *cache, "--output", "/dense2/Gemm_output_0")
    other = built(tmp_path, *cache, "--quantile", "0.99")[0]
    assert other != fresh

    engine, message = built(tmp_path, "--calibrate", DIGITS, *cache)
    assert engine == fresh
    assert "using the calibration" in message
    assert "using the calibration" not in built(tmp_path, "--calibrate", DIGITS, *cache, "--recalibrate")[1]


@pytest.mark.parametrize("change", [["--scale", "2"], ["--calibration-batches", "2"], ["--quantile", "0.99"]])
def test_a_cache_of_other_data_or_options_is_replaced(tmp_path, change):
    flags = ["--calibrate", DIGITS, "--calibration-cache", tmp_path / "cache"]
    built(tmp_path, *flags, *change)
    engine, message = built(tmp_path, *flags)
    assert "being replaced" in message
    assert engine == built(tmp_path, "--calibrate", DIGITS)[0] == built(tmp_path, *flags[2:])[0]


def test_data_takes_the_place_of_a_tensorrt_cache_and_leaves_it_alone(tmp_path):
    table = tmp_path / "table"
    fresh, message = built(tmp_path, "--calibrate", DIGITS, "--export-tensorrt-cache", table)
    assert "4 of 4 layers are INT8; against FP32 on 10 batches" in message
    before = table.read_bytes()
    assert "not checked against FP32" in built(tmp_path, "--calibration-cache", table)[1]
    assert built(tmp_path, "--calibrate", DIGITS, "--calibration-cache", table)[0] == fresh
    assert table.read_bytes() == before


def test_pictures_are_prepared_as_inputs_are(tmp_path):
    cache = tmp_path / "table"
    built(
        tmp_path,
        "--calibrate",
        DIGITS,
        "--scale",
        "2",
        "--calibration-method",
        "minmax",
        "--export-tensorrt-cache",
        cache,
    )
    header, *lines = cache.read_text().splitlines()
    assert header.startswith("TRT-")
    scales = [np.uint32(int(line.rsplit(": ")[-1], 16)).view(np.float32) for line in lines]
    assert scales[[line.startswith("/Mul") for line in lines].index(True)] == pytest.approx(2 / 127)
    assert comparison(*INT8, "--calibration-cache", cache, "--scale", "2")["outputs"]["probabilities"] < 0.01


def test_a_cache_of_another_model(tmp_path):
    cache = tmp_path / "cache"
    shutil.copyfile(ROOT / "tests/quant/format1.cache", cache)
    done = command("run", LENET, "-i", SEVEN, *INT8, "--calibration-cache", cache, status=1)
    assert f"{cache}: the calibration cache belongs to another model" in done.stderr
    assert "being replaced" in built(tmp_path, "--calibration-cache", cache, "--calibrate", DIGITS)[1]
    built(tmp_path, "--calibration-cache", cache)


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (None, "has no pictures"),
        (np.zeros((2, 3, 28, 28), np.float32), "a.npy: its shape [2, 3, 28, 28] does not fit input 'pixels'"),
        (np.full((2, 1, 28, 28), np.nan, np.float32), "a.npy: sample 0: element 0 is NaN"),
    ],
)
def test_bad_data(tmp_path, array, text):
    if array is not None:
        np.save(tmp_path / "a.npy", array)
    assert text in command("run", LENET, "-i", SEVEN, *INT8, "--calibrate", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (INT8, 1, "needs --calibrate"),
        (["--calibrate", DIGITS], 2, "--precision int8"),
        ([*INT8, "--recalibrate"], 2, "needs --calibrate"),
        ([*INT8, "--calibrate", DIGITS, "--quantile", "99.9"], 2, "99.9"),
        ([*INT8, "--calibrate", DIGITS, "--fp32-layer", "conv9"], 1, "conv9"),
    ],
)
def test_bad_flags(flags, status, text):
    assert text in command("run", LENET, "-i", SEVEN, *flags, status=status).stderr


def test_compare_prints_a_table():
    text = command("compare", LENET, "-i", SEVEN, *INT8, "--calibrate", DIGITS, "--worst", "2").stdout
    assert "own error" in text.splitlines()[0]
    assert "Output 'probabilities': error" in text
    assert len(text.split("Worst layers:\n")[1].splitlines()) == 2


def test_a_pinned_layer_has_no_error_of_its_own():
    layers = comparison(*INT8, "--calibrate", DIGITS, "--fp32-layer", "/dense2/Gemm")["layers"]
    errors = {layer["name"]: layer["own_error"] for layer in layers}
    assert errors["/dense2/Gemm"] < 1e-5 < errors["/dense1/Gemm"]


def test_max_error_is_met_and_saved(tmp_path):
    flags = ["--calibrate", DIGITS, "--output", "/dense2/Gemm_output_0"]

    def error(*more):
        built(tmp_path, *flags, *more)
        command("run", tmp_path / "net.ingot", "-i", DIGITS, "--save", tmp_path)
        return np.linalg.norm(np.load(tmp_path / "0.npy") - exact) / np.linalg.norm(exact)

    command("run", LENET, "-i", DIGITS, "--save", tmp_path, *flags[2:])
    exact = np.load(tmp_path / "0.npy")
    bound = 0.7 * error()
    assert 1e-5 < error("--max-error", bound) <= bound
    assert error("--max-error", "1e-5") <= 1e-5
