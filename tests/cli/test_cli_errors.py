"""Exit status 1 with the file or node and the cause, and 2 for bad usage."""

import json
import subprocess

import numpy as np
import pytest

from support.programs import execute, run_model
from support.small_models import DIGITS, LENET, node, write_array, write_identity, write_model

SEVEN = DIGITS / "7.png"


def assert_fails(arguments, *texts, status=1):
    done = execute("ingot", *arguments, status=status)
    assert done.stdout == ""
    for text in texts:
        assert str(text) in done.stderr


@pytest.mark.parametrize("command", [["run", "-i", SEVEN], ["build", "-o", "/dev/null"], ["bench"], ["inspect"]])
@pytest.mark.parametrize("name", ["absent.onnx", "absent.ingot"])
def test_a_missing_model(tmp_path, command, name):
    assert_fails([command[0], tmp_path / name, *command[1:]], name, "No such file")


@pytest.mark.parametrize("name", ["cut.onnx", "cut.ingot"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.99])
def test_a_truncated_model(tmp_path, name, share):
    execute("ingot", "build", LENET, "-o", tmp_path / "whole.ingot")
    whole = (LENET if name == "cut.onnx" else tmp_path / "whole.ingot").read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    assert_fails(["run", tmp_path / name, "-i", SEVEN], name)


def test_a_file_that_is_no_model():
    assert_fails(["inspect", SEVEN], SEVEN, ".onnx")


def test_every_unsupported_operator_is_listed_at_once(tmp_path):
    nodes = [
        node("Frobnicate", ["x"], ["a"], "first"),
        node("Relu", ["a"], ["b"]),
        node("Twiddle", ["b"], ["y"], "last"),
    ]
    model = write_model(tmp_path / "m.onnx", nodes, {"x": [1]}, ["y"])
    assert_fails(["inspect", model], "m.onnx", "Frobnicate", "first", "Twiddle", "last")


def test_a_node_with_impossible_shapes_is_named(tmp_path):
    weights = {"w": np.ones((3, 2), np.float32)}
    model = write_model(
        tmp_path / "m.onnx", [node("MatMul", ["x", "w"], ["y"], "head")], {"x": [1, "n"]}, ["y"], weights
    )
    assert_fails(["run", model, "-i", write_array(tmp_path / "x.npy", np.ones((1, 5), np.float32))], "head", 5, 3)


@pytest.mark.parametrize(
    ("array", "texts"),
    [
        (np.ones((1, 1, 28, 29), np.float32), ["[?, 1, 28, 28]", "[1, 1, 28, 29]"]),
        (np.ones((28, 28), np.float32), ["[?, 1, 28, 28]", "[28, 28]"]),
        (np.ones((1, 1, 28, 28), np.int32), ["int32", "float32"]),
        (np.ones((1, 1, 28, 28), np.complex64), ["c8"]),
        (np.full((1, 1, 28, 28), 1e300), ["1e+300", "float32"]),
        (np.array([{}]), ["|O"]),
    ],
)
def test_an_input_of_the_wrong_shape_or_type(tmp_path, array, texts):
    assert_fails(["run", LENET, "-i", write_array(tmp_path / "x.npy", array)], "x.npy", "'pixels'", *texts)


def test_inputs_that_are_missing_unknown_or_unnamed(tmp_path):
    model = write_model(tmp_path / "m.onnx", [node("Add", ["a", "b"], ["y"])], {"a": [1], "b": [1]}, ["y"])
    one = write_array(tmp_path / "one.npy", np.float32([1]))
    assert_fails(["run", model, "-i", f"a={one}"], "'b' (float32[1])")
    assert_fails(["run", model, "-i", f"c={one}"], "no input 'c'", "'a', 'b'")
    assert_fails(["run", model, "-i", one], "NAME=", "'a', 'b'")
    assert_fails(["run", model, "-i", "a=absent.npy"], "absent.npy", "No such file")
    assert_fails(["run", model, "-i", one, one], "only file", status=2)


def test_pictures_that_do_not_fit(tmp_path):
    assert_fails(["run", LENET, "-i", tmp_path], tmp_path, "no pictures")
    assert_fails(["run", write_identity(tmp_path / "m.onnx", [1, 784]), "-i", SEVEN], SEVEN, "[1, 784]")
    assert_fails(
        ["bench", write_identity(tmp_path / "m.onnx", [1, 3, 8, 8]), "-i", DIGITS], "10 pictures", "[1, 3, 8, 8]"
    )
    assert_fails(["run", LENET, "-i", SEVEN, "--mean", "1,2,3"], "mean has 3 values", "1 channel")
    assert_fails(["run", LENET, "-i", SEVEN, "--limit", "picture_pixels=100"], SEVEN, "limit of 100")


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("index", [np.int32(5), np.int32(-6), np.int64(1 << 32), np.int64(-(1 << 63))])
def test_an_index_out_of_range(tmp_path, op, index):
    table = {"table": np.ones((5, 8), np.float32)}
    indices = np.array([[0], [index]], np.int64 if op == "GatherND" else index.dtype)
    nodes = [node(op, ["table", "i"], ["y"])]
    model = write_model(tmp_path / "m.onnx", nodes, {"i": (indices.dtype, [2, 1])}, ["y"], table)
    assert "out of range" in run_model(model, {"i": indices}, status=1)


def test_an_unknown_output(tmp_path):
    execute("ingot", "build", LENET, "-o", tmp_path / "e.ingot")
    for model in [LENET, tmp_path / "e.ingot"]:
        assert_fails(["run", model, "-i", SEVEN, "--output", "nowhere"], model, "nowhere")


def test_a_memory_limit_that_cannot_be_met():
    assert_fails(["run", LENET, "-i", SEVEN, "--memory-limit", "1K"], "limit")
    execute("ingot", "run", LENET, "-i", SEVEN, "--memory-limit", "0.5GiB")


def test_a_missing_gpu_is_explained():
    present = len(json.loads(execute("ingot", "devices", "--json").stdout)) - 1
    done = execute("ingot", "run", LENET, "-i", SEVEN, "--device", f"GPU:{present}", status=1)
    assert "cuda" in done.stderr.lower()


def test_results_that_cannot_be_written(tmp_path, ingot):
    (tmp_path / "file").touch()
    assert_fails(["run", LENET, "-i", SEVEN, "--save", tmp_path / "file"], tmp_path / "file")
    assert_fails(["build", LENET, "-o", tmp_path / "absent/e.ingot"], "absent/e.ingot")
    with open("/dev/full", "w") as full:
        assert subprocess.run([ingot, "inspect", LENET], stdout=full, stderr=subprocess.DEVNULL).returncode == 1


@pytest.mark.parametrize(
    "flags",
    [
        "--device tpu",
        "--precision fp8",
        "--threads -1",
        "--threads two",
        "--memory-limit lots",
        "--shape pixels=1xAx3",
        "--top 0",
        "--scale 1/0",
        "--std 0",
        "--mean 1,,2",
        "--crop 2",
        "--resize squash",
        "--limit speed=1",
        "--no-such-flag",
        "--input",
    ],
)
def test_bad_flags(flags):
    assert_fails(["run", LENET, *flags.split()], flags.split()[0], status=2)


@pytest.mark.parametrize("arguments", [[], ["fly"], ["run"], ["build", LENET], ["bench", LENET, "--executors", 0]])
def test_bad_usage(arguments):
    assert_fails(arguments, "--help", status=2)


def test_help_goes_to_stdout():
    assert "--input" in execute("ingot", "run", "--help").stdout
