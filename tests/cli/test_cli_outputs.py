"""No command writes over a file that it reads."""

import shutil

import numpy as np
import onnx
import pytest

from support.model_files import caffemodel
from support.programs import assert_keeps_its_inputs, execute
from support.small_models import DIGITS, LABELS, LENET, node, write_array, write_identity, write_model

INT8 = "--precision int8 --calibrate digits"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    shutil.copytree(DIGITS, folder / "digits")
    shutil.copy(LENET, folder / "m.onnx")
    shutil.copy(LABELS, folder / "outputs.json")
    (folder / "soft.ingot").symlink_to("m.onnx")
    (folder / "hard.ingot").hardlink_to(folder / "m.onnx")
    (folder / "here").symlink_to(".")
    write_array(folder / "0.npy", np.zeros((1, 1, 28, 28), np.float32))
    write_identity(folder / "map.onnx", ["batch", 1, 28, 28])
    shutil.copy(DIGITS / "1.png", folder / "out-1.png")
    (folder / "n.prototxt").write_text("input: 'x' input_dim: [1, 1, 1, 2] layer { type: 'ReLU' bottom: 'x' top: 'y' }")
    (folder / "n.caffemodel").write_bytes(caffemodel({"z": [np.ones(1, np.float32)]}))

    weights = np.ones((4, 4), np.float32)
    nodes = [node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(weights, "c"))]
    nodes += [node("Sum", ["x", "w", "c"], ["y"])]
    model = onnx.load(write_model(folder / "split.onnx", nodes, {"x": [4, 4]}, ["y"], {"w": weights}))
    onnx.save(model, folder / "split.onnx", save_as_external_data=True, all_tensors_to_one_file=False,
              size_threshold=0, convert_attribute=True)  # fmt: skip
    execute("ingot", *f"build m.onnx -o m.ingot {INT8} --calibration-cache cache".split(), cwd=folder)
    return folder


@pytest.mark.parametrize(
    "command",
    [
        *[f"build m.onnx -o {name}" for name in ["m.onnx", "soft.ingot", "hard.ingot", "here/digits/../m.onnx"]],
        "build m.ingot -o m.ingot",
        "build split.onnx -o w",
        "build split.onnx -o c",
        "build n.prototxt --weights n.caffemodel -o n.caffemodel",
        "build m.onnx --take-pictures --mean 0.npy -o 0.npy",
        f"build m.onnx {INT8} -o digits/3.png",
        "build m.onnx --precision int8 --calibration-cache cache -o cache",
        "inspect m.onnx --precision int8 --calibration-cache cache --export-tensorrt-cache cache",
        f"inspect m.onnx {INT8} --recalibrate --calibration-cache m.onnx",
        f"compare m.onnx -i 0.npy {INT8} --export-tensorrt-cache 0.npy",
        "run m.onnx -i 0.npy --save .",
        "run m.onnx -i 0.npy --save new/..",
        "bench m.onnx -i 0.npy --save here",
        "run m.onnx -i digits --labels outputs.json --save .",
        "run map.onnx -i out-1.png --draw out-1.png",
        "run map.onnx -i digits/0.png out-1.png --draw out.png",
    ],
)
def test_an_input_is_never_replaced(folder, command):
    assert_keeps_its_inputs(folder, "ingot", *command.split())


def test_two_results_cannot_share_a_file(folder):
    done = execute("ingot", *f"build m.onnx {INT8} --calibration-cache new -o ./new".split(), cwd=folder, status=1)
    assert "two results" in done.stderr
    assert not (folder / "new").exists()


def test_earlier_results_are_replaced_even_among_the_samples(folder):
    for _ in range(2):
        command = f"build m.onnx {INT8} --recalibrate --calibration-cache digits/my.cache -o digits/m.ingot"
        assert "wrote digits/m.ingot" in execute("ingot", *command.split(), cwd=folder).stderr
