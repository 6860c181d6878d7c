"""The files of torch.export. tests/python/test_torch_compile.py goes through the operators."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.programs import assert_close, execute, run_model

KEPT = Path(__file__).with_name("kept.pt2")


def test_a_program_with_a_free_batch():
    arrays = np.load(KEPT.with_suffix(".npz"))
    (got,) = run_model(KEPT, {"x": arrays["x"]}, fallback=True).values()
    assert_close(got, arrays["y"])


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        (
            "model_weights_config.json",
            lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true'),
            "pickled",
        ),
        ("weight_0", lambda data: data[:-4], "cut short"),
        ("model.json", lambda text: text[:-9], "damaged"),
        ("model.json", lambda text: text.replace(b"aten.silu", b"mine.novelty"), "mine.novelty"),
    ],
)
def test_a_changed_member(tmp_path, member, change, cause):
    with zipfile.ZipFile(KEPT) as whole, zipfile.ZipFile(tmp_path / "m.pt2", "w") as changed:
        for name in whole.namelist():
            changed.writestr(name, change(whole.read(name)) if Path(name).name == member else whole.read(name))
    assert cause in execute("ingot", "inspect", tmp_path / "m.pt2", status=1).stderr


def test_cut_and_foreign_files(tmp_path):
    path = tmp_path / "m.pt2"
    path.write_bytes(KEPT.read_bytes()[:-100])
    assert "cut short" in execute("ingot", "inspect", path, status=1).stderr
    with zipfile.ZipFile(path, "w") as checkpoint:
        checkpoint.writestr("m/data.pkl", b"")
    assert "torch.export.save" in execute("ingot", "inspect", path, status=1).stderr
