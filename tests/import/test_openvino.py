"""OpenVINO's IR, against OpenVINO."""

import pytest

from support.openvino_files import LAYERS, X, run_in_openvino, write_layer
from support.programs import assert_close, assert_keeps_its_inputs, execute, run_model


@pytest.mark.parametrize("is_usual", [False, True], ids=["fixed in FP32", "free in FP16"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(tmp_path, name, is_usual):
    path = write_layer(tmp_path / "m.xml", name, free_batch=is_usual, as_halves=is_usual)
    got, want = run_model(path, {"x": X}, fallback=True)["y"], run_in_openvino(path, X)
    assert got.dtype == want.dtype
    assert_close(got, want)


def refusal(path):
    return execute("ingot", "inspect", path, status=1).stderr


def test_damaged_and_foreign_files(tmp_path):
    path = write_layer(tmp_path / "m.xml", "convolution")
    text, weights = path.read_text(), path.with_suffix(".bin")
    assert_keeps_its_inputs(tmp_path, "ingot", "build", "m.xml", "-o", "m.bin")
    for changed, cause in [
        (text[:-40], "line"),
        ("<annotation></annotation>", "OpenVINO"),
        (text.replace('"Convolution"', '"Novelty"'), "Novelty"),
        (text.replace("<net ", '<!DOCTYPE net [<!ENTITY a "b">]><net '), "DOCTYPE"),
    ]:
        path.write_text(changed)
        assert cause in refusal(path)
    path.write_text(text)
    weights.write_bytes(weights.read_bytes()[:-4])
    assert "cut short" in refusal(path)
    weights.unlink()
    assert ".bin file is missing" in refusal(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(tmp_path, encoding):
    path = write_layer(tmp_path / "m.xml", "convolution")
    want = run_model(path, {"x": X})["y"]
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert_close(run_model(path, {"x": X})["y"], want, 0)
