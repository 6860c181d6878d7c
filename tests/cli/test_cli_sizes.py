"""Models with free sizes: pictures that differ, and a first axis that is not a batch."""

import json

import numpy as np
import pytest
from PIL import Image

from support.programs import assert_close, execute
from support.small_models import node, noise, write_array, write_identity, write_model

PICTURES = [noise(12, 20, 3), noise(30, 16, 3), noise(12, 20, 3)[::-1]]
FREE = ["batch", 3, "height", "width"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(tmp_path / f"in/{number}.png")
    return tmp_path


def run(folder, model, *flags):
    return execute("ingot", "run", model, "--input", "x=in", "--save", "out", *flags, cwd=folder)


def assert_each_has_its_own_size(folder):
    for number, picture in enumerate(PICTURES):
        assert_close(np.load(folder / f"out/0-{number}.npy"), picture.transpose(2, 0, 1)[None], 0)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_each_picture_runs_at_its_own_size(folder, batch):
    done = run(folder, write_identity(folder / "m.onnx", [batch, *FREE[1:]]))
    assert "in/1.png\ny float32[1, 3, 30, 16]" in done.stdout
    assert_each_has_its_own_size(folder)


def test_so_it_does_in_a_caffe_model_that_takes_any_size(folder):
    text = 'input: "x" input_shape { dim: [1, 3, 12, 20] } layer { bottom: "x" top: "y" %s }'
    (folder / "m.prototxt").write_text(text % 'type: "ReLU"')
    run(folder, "m.prototxt")
    assert_each_has_its_own_size(folder)
    (folder / "m.prototxt").write_text(text % 'type: "Reshape" reshape_param { shape { dim: [0, 720] } }')
    run(folder, "m.prototxt")
    assert np.load(folder / "out/0.npy").shape == (3, 720)


def test_results_of_one_shape_are_one_batch_and_arrays_give_each_picture_its_row(folder):
    nodes = [node("ReduceMean", ["x"], ["m"], axes=[2, 3], keepdims=0), node("Sum", ["m", "rows", "all"], ["y"])]
    model = write_model(folder / "m.onnx", nodes, {"x": FREE, "rows": ["batch", 3], "all": [3]}, ["y"])
    rows, same = 100 * np.eye(3, dtype=np.float32), np.float32([1, 2, 3])
    arrays = [f"rows={write_array(folder / 'rows.npy', rows)}", f"all={write_array(folder / 'all.npy', same)}"]
    printed = run(folder, model, "--top", 1, "--input", *arrays).stdout.split()
    assert (printed[0::3], printed[2::3]) == (["in/0.png", "in/1.png", "in/2.png"], ["0", "1", "2"])
    assert_close(np.load(folder / "out/0.npy"), [picture.mean((0, 1)) for picture in PICTURES] + rows + same)


def test_each_map_is_drawn_on_its_own_picture(folder):
    run(folder, write_identity(folder / "m.onnx", ["batch", 1, "height", "width"]), "--draw", "map.png")
    assert [Image.open(folder / f"map-{number}.png").size for number in range(3)] == [(20, 12), (16, 30), (20, 12)]


def test_a_given_shape_makes_them_one_batch(folder):
    execute("ingot", "build", write_identity(folder / "m.onnx", FREE), "-o", folder / "m.ingot")
    assert "--shape" in execute("ingot", "bench", "m.ingot", "--input", "in", cwd=folder, status=1).stderr
    for model in ("m.onnx", "m.ingot"):
        run(folder, model, "--shape", "?x3x8x9")
        assert np.load(folder / "out/0.npy").shape == (3, 3, 8, 9)


def test_a_free_first_axis_may_be_time(tmp_path):
    nodes = [node("Transpose", ["x"], ["t"], perm=[1, 2, 0]), node("Conv", ["t", "w"], ["y"])]
    model = write_model(tmp_path / "m.onnx", nodes, {"x": ["time", 1, 2]}, ["y"], {"w": np.ones((1, 2, 5), np.float32)})
    execute("ingot", "build", model, "-o", tmp_path / "m.ingot")
    frames = write_array(tmp_path / "x.npy", np.ones((6, 1, 2), np.float32))
    assert "y float32[1, 1, 2]: 10 10" in execute("ingot", "run", tmp_path / "m.ingot", "--input", frames).stdout
    done = execute("ingot", "inspect", model, "--json")
    assert "plan" not in json.loads(done.stdout)
    assert "give its sizes with --shape" in done.stderr
    assert "give its sizes with --shape" in execute("ingot", "bench", model, status=1).stderr
    execute("ingot", "build", model, "--typical-shape", "2x1x2", "-o", tmp_path / "m.ingot", status=1)
