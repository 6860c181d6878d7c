"""Recurrent layers and Fourier transforms reach an engine whole."""

import json
import subprocess

import numpy as np
import pytest
from onnx_models import parse, random, save

from support.programs import INGOT, run_model


def saved_operators(model, folder):
    engine = folder / "model.ingot"
    subprocess.run([INGOT, "build", save(model, folder), "-o", engine], check=True, capture_output=True)
    report = subprocess.run([INGOT, "inspect", engine, "--json"], check=True, capture_output=True).stdout
    return [node["op"] for node in json.loads(report)["nodes"]]


def test_a_saved_lstm_of_64_steps_has_four_nodes(tmp_path):
    text = """model (float[64, 1, 8] x) => (y, h, c) {
        y, h, c = LSTM <hidden_size = 16, direction = "bidirectional"> (x, w, r, b) }"""
    model = parse(text, w=random(2, 64, 8), r=random(2, 64, 16), b=random(2, 128))
    assert saved_operators(model, tmp_path) == ["MatMul", "Add", "ingot.Recurrent", "Transpose"]


def test_a_saved_transform_is_one_node(tmp_path):
    assert saved_operators(parse("model (float[1, N, 1] x) => (y) { y = DFT (x) }"), tmp_path) == ["ingot.DFT"]
    model = parse("model (float[1, N, 1] x) => (y) { y = STFT (x, hop, w) }", hop=np.int64(4), w=random(16))
    assert saved_operators(model, tmp_path) == ["ingot.STFT"]


@pytest.mark.parametrize("length", [1, 30, 127, 1024, 2310, 4099])
def test_transforms_match_numpy(tmp_path, length):
    text = f"""model (float[3, {length}, 1] x) => (half, back, inverse) {{
        half = DFT <onesided = 1> (x)
        back = DFT <onesided = 1, inverse = 1> (half, length)
        inverse = DFT <inverse = 1> (x) }}"""
    x = random(3, length, 1)
    got = run_model(save(parse(text, length=np.int64(length)), tmp_path), {"x": x})
    signal = x[..., 0].astype(np.float64)
    for name, want in {"half": np.fft.rfft(signal), "inverse": np.fft.ifft(signal)}.items():
        np.testing.assert_allclose(got[name] @ [1, 1j], want, rtol=0, atol=2e-6 * np.abs(want).max())
    np.testing.assert_allclose(got["back"], x, rtol=0, atol=1e-5)
