"""ingot run, build, inspect and devices."""

import json
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from support.programs import DEVICE, assert_close, execute, run_model
from support.small_models import DIGITS, LABELS, LENET, node, write_array, write_identity, write_model

NAMES = LABELS.read_text().split()
PIXELS = np.stack([np.asarray(Image.open(DIGITS / f"{digit}.png"), np.float32)[None] for digit in range(10)])


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    path = tmp_path_factory.mktemp("engines") / "lenet.ingot"
    execute("ingot", "build", LENET, "-o", path, "--device", DEVICE)
    return path


def expected_probabilities(pixels):
    return onnxruntime.InferenceSession(LENET).run(None, {"pixels": pixels})[0]


def best_classes(*arguments):
    printed = execute("ingot", "run", *arguments, "--top", 1).stdout
    return [line.split()[-1] for line in printed.splitlines() if line.startswith(" ")]


def test_the_demo_reads_every_digit(engine):
    assert best_classes(engine, "--input", DIGITS, "--labels", LABELS) == NAMES


def test_pictures_form_a_batch_in_the_order_given():
    assert best_classes(LENET, "--input", DIGITS / "7.png", DIGITS / "2.png", "-i", DIGITS / "4.png") == ["7", "2", "4"]


@pytest.mark.parametrize("device", [DEVICE, "reference", "CPU"])
@pytest.mark.parametrize("batch", [1, 5])
def test_one_engine_file_runs_any_batch_on_any_device(engine, device, batch):
    got = run_model(engine, {"pixels": PIXELS[:batch]}, device=device)["probabilities"]
    assert_close(got, expected_probabilities(PIXELS[:batch]))


def test_any_tensor_can_be_an_output_and_they_keep_their_order():
    names = ["probabilities", "/conv1/Conv_output_0", "pixels"]
    outputs = run_model(LENET, {"pixels": PIXELS}, outputs=names)
    assert list(outputs) == names
    assert outputs[names[1]].shape == (10, 8, 24, 24)
    assert outputs[names[1]].min() < 0  # Not overwritten by the ReLU that is usually fused with it.
    assert_close(outputs["pixels"], PIXELS, 0)


def test_an_engine_file_gives_its_inner_tensors(engine):
    name = "/MaxPool_output_0"
    want = run_model(LENET, {"pixels": PIXELS}, outputs=[name])[name]
    assert_close(run_model(engine, {"pixels": PIXELS}, outputs=[name])[name], want)


@pytest.mark.parametrize("name", ['a "b" \\ c', "../../x", "a=b", "größe", "line\nbreak\x1b[2J", "{}%s", "[a,b]"])
def test_names_stay_text(tmp_path, name):
    model = write_model(tmp_path / "m.onnx", [node("Neg", [name], [name + "2"])], {name: [2]}, [name + "2"])
    outputs = run_model(model, {name: np.float32([1, 2])}, outputs=[name + "2"])
    assert outputs[name + "2"].tolist() == [-1, -2]
    assert json.loads(execute("ingot", "inspect", model, "--json").stdout)["inputs"][0]["name"] == name
    assert json.loads(execute("ingot", "bench", model, "--json", "--seconds", 0).stdout)["shapes"] == {name: [2]}
    assert "\x1b" not in execute("ingot", "inspect", model).stdout


def test_a_name_that_is_not_utf8_still_gives_valid_json(tmp_path):
    model = write_model(tmp_path / "m.onnx", [node("Neg", ["x"], ["caf?"])], {"x": [1]}, ["caf?"])
    model.write_bytes(model.read_bytes().replace(b"caf?", b"caf\xe9"))
    assert list(run_model(model, {"x": np.float32([1])})) == ["caf\ufffd"]


def test_paths_may_hold_spaces_accents_and_equals_signs(tmp_path):
    folder = tmp_path / "mes données lr=0.1"
    folder.mkdir()
    model, picture = shutil.copy(LENET, folder / "Réseau.ONNX"), shutil.copy(DIGITS / "3.png", folder / "é 3.PNG")
    for stray in ["Thumbs.db", "._é 3.PNG", "notes.txt"]:
        (folder / stray).write_text("not a picture")
    for argument in [picture, f"pixels={picture}", folder]:
        assert best_classes(model, "--input", argument, "--save", folder / "résultat/a") == ["3"]
    assert np.load(folder / "résultat/a/0.npy").argmax() == 3


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    ("stored", "wanted"),
    [("<f4", "f4"), (">f4", "f4"), (">f8", "f4"), ("<i8", "i4"), (">i4", "i8"), (">f2", "f2"), ("?", "?")],
)
def test_npy_files_as_numpy_writes_them(tmp_path, version, stored, wanted):
    array = np.arange(24).reshape(2, 3, 4).astype(stored)
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(array) if version != (1, 0) else array, version)
    model = write_identity(tmp_path / "m.onnx", [2, 3, 4], wanted)
    execute("ingot", "run", model, "--input", tmp_path / "x.npy", "--save", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), array.astype(wanted), strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_scalars_and_empty_tensors_are_saved(tmp_path, shape):
    array = np.full(shape, 2.5, np.float32)
    got = run_model(write_identity(tmp_path / "m.onnx", list(shape)), {"x": array})["y"]
    np.testing.assert_array_equal(got, array, strict=True)


def test_top_classes_with_softmax(tmp_path):
    model, scores = write_identity(tmp_path / "m.onnx", [1, 3]), np.log(np.float32([[1, 5, 2]]))
    printed = execute("ingot", "run", model, "-i", write_array(tmp_path / "x.npy", scores), "--top", 2, "--softmax")
    assert printed.stdout.split() == ["item", "0", "0.6250", "1", "0.2500", "2"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "labels.txt").write_bytes(("\r\n\r\n".join(NAMES)).encode(encoding))
    assert best_classes(LENET, "--input", DIGITS, "--labels", tmp_path / "labels.txt") == NAMES


def test_a_wrong_number_of_labels_draws_a_warning(tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(["background", *NAMES]))
    done = execute("ingot", "run", LENET, "--input", DIGITS, "--labels", tmp_path / "labels.txt")
    assert "11 labels for 10 classes" in done.stderr


def test_build_settles_a_shape_only_when_asked(tmp_path):
    def input_shape(*flags):
        execute("ingot", "build", LENET, "-o", tmp_path / "e.ingot", *flags)
        return json.loads(execute("ingot", "inspect", tmp_path / "e.ingot", "--json").stdout)["inputs"][0]["shape"]

    assert input_shape("--shape", "pixels=4x1x28x28") == [4, 1, 28, 28]
    assert input_shape("--typical-shape", "4x1x28x28") == [None, 1, 28, 28]


def test_an_engine_file_keeps_its_precision_until_a_flag_changes_it(tmp_path):
    path = tmp_path / "e.ingot"
    execute("ingot", "build", LENET, "-o", path, "--precision", "FP16", "--fp32-layer", "/conv2/Conv", "--tf32")
    for flags, precision in [([], "fp16"), (["--precision", "fp32"], "fp32")]:
        assert json.loads(execute("ingot", "inspect", path, "--json", *flags).stdout)["precision"] == precision


def test_inspect_shows_ports_layers_plan_and_memory():
    printed = execute("ingot", "inspect", LENET).stdout
    for text in [
        "pixels  float32[?, 1, 28, 28]",
        "probabilities  float32[?, 10]",
        "/conv2/Conv",
        "Plan (cpu",
        "Memory:",
    ]:
        assert text in printed
    report = json.loads(execute("ingot", "inspect", LENET, "--json").stdout)
    assert 0 < len(report["plan"]) < len(report["nodes"])
    assert report["memory"]["activation_bytes"] > 0


def test_inspect_asks_for_free_sizes(tmp_path):
    model = write_identity(tmp_path / "m.onnx", [1, "length"])
    assert "--shape x=" in execute("ingot", "inspect", model).stderr
    assert "Plan" in execute("ingot", "inspect", model, "--shape", "1x9").stdout


def test_devices_and_version():
    assert re.search(r"^cpu .* fp32", execute("ingot", "devices").stdout, re.MULTILINE)
    assert json.loads(execute("ingot", "devices", "--json").stdout)[0]["cores"] >= 1
    assert re.fullmatch(r"ingot \d+\.\d+\.\d+\n", execute("ingot", "--version").stdout)


def test_progress_shows_only_on_a_terminal(ingot):
    command = [ingot, "run", LENET, "--input", DIGITS]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=stderr, check=True)
        assert b"Running [" in terminal.read(4096)
