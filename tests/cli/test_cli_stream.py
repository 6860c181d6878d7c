"""Folders and video, which run picture by picture."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from support.programs import execute
from support.small_models import DIGITS, LABELS, LENET, node, noise, write_identity, write_model

ODD_NAMES = ["-dash", "a b", 'say "hi"', "two\nlines", "http:x", "100%d", "ü"]


def lines(*arguments, **options):
    return [json.loads(line) for line in execute("ingot", "run", *arguments, "--json", **options).stdout.splitlines()]


def copy_digit(digit, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((DIGITS / f"{digit}.png").read_bytes())


def write_digits_video(path):
    command = ["ffmpeg", "-v", "error", "-i", DIGITS / "%d.png", "-c:v", "ffv1", "-f", "matroska", "pipe:1"]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("batch", [1, 3])
def test_subfolders_in_order_with_a_line_for_a_bad_file(tmp_path, batch):
    names = ["c.png", "a/1.png", "a/bad.png", "a/b/3.png", "d/4.png"]
    for digit, name in enumerate(names):
        copy_digit(digit, tmp_path / "in" / name)
    (tmp_path / "in/a/bad.png").write_bytes(b"\x89PNG")
    (tmp_path / "in/d/loop").symlink_to(tmp_path / "in")
    got = lines(LENET, "-i", "in", "--labels", LABELS, "--batch-size", batch, cwd=tmp_path, status=1)
    assert [line["path"] for line in got] == [f"in/{name}" for name in names]
    assert "bad.png" in got.pop(2)["error"]
    assert [line["top"][0]["class"] for line in got] == [0, 1, 3, 4]


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_takes_any_number_of_pictures(tmp_path, batch):
    got = lines(write_identity(tmp_path / "m.onnx", [batch, 1, 28, 28]), "-i", DIGITS)
    assert [line["outputs"]["y"] for line in got] == [
        [[np.array(Image.open(DIGITS / f"{digit}.png")).tolist()]] for digit in range(10)
    ]


def test_names_stay_text(tmp_path):
    for name in ODD_NAMES:
        copy_digit(3, tmp_path / f"in/{name}.png")
    model = write_identity(tmp_path / "m.onnx", [1, 1, 28, 28])
    got = lines(model, "-i", "in", "--draw", "out", cwd=tmp_path)
    assert [line["path"] for line in got] == sorted(f"in/{name}.png" for name in ODD_NAMES)
    assert {path.stem for path in (tmp_path / "out").iterdir()} == set(ODD_NAMES)


@pytest.mark.parametrize("name", ODD_NAMES[:5])
def test_a_video_in_and_a_video_out(tmp_path, name):
    write_digits_video(tmp_path / f"{name}.mkv")
    got = lines(LENET, f"--input={name}.mkv", "--top", 1, cwd=tmp_path)
    assert [(line["path"], line["frame"], line["top"][0]["class"]) for line in got] == [
        (f"{name}.mkv", digit, digit) for digit in range(10)
    ]
    model = write_identity(tmp_path / "m.onnx", [1, 1, 28, 28])
    execute("ingot", "run", model, f"--input={name}.mkv", f"--draw={name}.mp4", cwd=tmp_path)
    assert len(lines(LENET, f"--input={name}.mp4", cwd=tmp_path)) == 10


def test_a_cut_video_and_one_that_would_be_replaced(tmp_path):
    video = tmp_path / "v.mkv"
    write_digits_video(video)
    model = write_identity(tmp_path / "m.onnx", [1, 1, 28, 28])
    assert "must not be replaced" in execute("ingot", "run", model, "-i", video, "--draw", video, status=1).stderr
    video.write_bytes(video.read_bytes()[:-700])
    *frames, last = lines(LENET, "-i", video, "--top", 1, status=1)
    assert frames[0]["top"][0]["class"] == 0 and "v.mkv" in last["error"]


def test_an_engine_remembers_its_preprocessing_and_labels(tmp_path):
    Image.fromarray(noise(20, 30, 3)).save(tmp_path / "p.png")
    (tmp_path / "labels").write_text("red\ngreen\nblue\n")
    nodes = [node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    model = write_model(tmp_path / "m.onnx", nodes, {"x": ["batch", 3, 8, 8]}, ["y"])
    flags = ["--imagenet", "--interpolation", "cubic", "--channel-order", "bgr", "--labels", "labels"]
    execute("ingot", "build", model, "-o", "m.ingot", *flags, cwd=tmp_path)
    assert lines("m.ingot", "-i", "p.png", cwd=tmp_path) == lines(model, "-i", "p.png", *flags, cwd=tmp_path)
    changed = lines("m.ingot", "-i", "p.png", "--mean", 0, cwd=tmp_path)
    assert changed == lines(model, "-i", "p.png", *flags, "--mean", 0, cwd=tmp_path)


def test_a_map_of_classes_is_an_overlay(tmp_path):
    picture = np.zeros((16, 16, 3), np.uint8)
    picture[:, :5, 0] = picture[:, 5:11, 1] = picture[:, 11:, 2] = 9
    Image.fromarray(picture).save(tmp_path / "p.png")
    model = write_model(tmp_path / "m.onnx", [node("ArgMax", ["x"], ["y"], axis=1)], {"x": [1, 3, 16, 16]}, ["y"])
    execute("ingot", "run", model, "-i", "p.png", "--draw", "o.png", cwd=tmp_path)
    drawn = np.array(Image.open(tmp_path / "o.png")).astype(int)
    assert (drawn == drawn[:1]).all() and len(np.unique(drawn[0], axis=0)) == 3
    assert np.abs(drawn[0, 7] - drawn[0, 13]).max() > 30
