"""A trained ResNet-50, from its download to the name of the cat. Needs PyTorch, timm, Hugging Face and the photos."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.programs import DEVICE, ROOT, execute, shared


def test_resnet50_names_the_cat(tmp_path):
    cat = shared("photos/chelsea.png")
    timm = pytest.importorskip("timm")
    export = [sys.executable, ROOT / "scripts/export_timm.py", "-o", tmp_path]
    suggested = shlex.split(subprocess.run(export, stdout=subprocess.PIPE, text=True, check=True).stdout)
    printed = execute(*suggested[:-1], cat, "--device", DEVICE, "--save", tmp_path).stdout

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().requires_grad_(False)
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(Image.open(cat))[None]
    want = model(pixels).numpy()
    _, best, name = printed.splitlines()[1].split(maxsplit=2)
    assert int(best) == want.argmax()
    assert "cat" in name
    got = np.load(tmp_path / "0.npy")
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < 1e-4
