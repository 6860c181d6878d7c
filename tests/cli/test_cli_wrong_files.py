"""A file of the wrong kind is named for what it is, wherever it is given."""

import io
import zipfile

import pytest

from support.programs import execute
from support.small_models import DIGITS, LENET


def checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", "")
    return file.getvalue()


FILES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html lang='en'>",
    "PyTorch checkpoint": checkpoint(),
    "TensorRT plan": b"ftrt" + bytes(60),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("name", "before"),
    [
        *[(f"m.{extension}", []) for extension in ["onnx", "prototxt", "uff", "tflite", "ingot", "pt", "engine"]],
        ("m.caffemodel", ["m.prototxt", "--weights"]),
        ("p.jpg", [LENET, "--input"]),
        ("x.npy", [LENET, "--input"]),
        ("labels.txt", [LENET, "--input", DIGITS, "--labels"]),
        ("cache", [LENET, "--input", DIGITS, "--precision", "int8", "--calibration-cache"]),
    ],
)
def test_it_is_named(tmp_path, name, before, kind):
    (tmp_path / "m.prototxt").write_text("name: 'net'")
    (tmp_path / name).write_bytes(FILES[kind])
    message = execute("ingot", "run", *before, name, cwd=tmp_path, status=1).stderr
    assert f"{name}: is a" in message
    assert kind in message
