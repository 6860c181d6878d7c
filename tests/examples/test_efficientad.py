"""EfficientAD with seeded weights: narrow against NumPy, and at full width against PyTorch."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from support import plain_layers as plain
from support.model_files import write_picture, write_wts
from support.programs import ROOT, application, assert_close, assert_keeps_its_inputs

MODES = pytest.mark.parametrize("mode", [[], ["--tensorrtx"]], ids=["trained", "tensorrtx"])
PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32, 3)).repeat(8, 0).repeat(8, 1)


def seeded_weights(divisor, small=False):
    """EfficientAD-M or S, with its widths divided."""
    random = np.random.default_rng(1)
    weights = {}

    def chain(names, widths, kernels, inputs=3):
        for name, width, kernel in zip(names, widths, kernels, strict=True):
            outputs = width // divisor
            spread = np.sqrt(2 / (inputs * kernel**2), dtype=np.float32)
            weights[f"{name}.weight"] = random.standard_normal((outputs, inputs, kernel, kernel), np.float32) * spread
            weights[f"{name}.bias"] = np.float32(random.uniform(0, 0.2, outputs))
            inputs = outputs

    for name, width in {"teacher": 384, "student": 768}.items():
        medium = [256, 512, 512, 512, width, width], [4, 4, 1, 3, 4, 1]
        widths, kernels = ([128, 256, 256, width], [4, 4, 3, 4]) if small else medium
        chain([f"{name}.conv{i + 1}" for i in range(len(widths))], widths, kernels)
    names = [f"ae.encoder.enconv{i + 1}" for i in range(6)] + [f"ae.decoder.deconv{i + 1}" for i in range(8)]
    chain(names, [32, 32] + [64] * 11 + [384], [4] * 5 + [8] + [4] * 6 + [3, 3])
    weights["mean_std.mean"] = np.float32(random.normal(0, 0.3, (1, 384 // divisor, 1, 1)))
    weights["mean_std.std"] = np.float32(random.uniform(0.5, 2, (1, 384 // divisor, 1, 1)))
    quantiles = {"qa_st": 0.5, "qb_st": 2.0, "qa_ae": 0.25, "qb_ae": 1.0}
    return weights | {f"quantiles.{name}": np.array(value, np.float32) for name, value in quantiles.items()}


def resize_like_tensorrt(x, size):
    return plain.resize(x, (size, size), lambda i, old, new: i * old / new)


NUMPY = SimpleNamespace(
    conv=lambda x, w, b, stride, pad: plain.conv(x, w, (stride, stride), [(pad, pad)] * 2) + b[:, None, None],
    pool=lambda x: plain.pool(x, np.mean, (2, 2), (2, 2)),
    resize=lambda x, size: plain.resize(x, (size, size), lambda i, old, new: (i + 0.5) * old / new - 0.5),
)


def pytorch_layers(torch):
    def call(function, *arrays, **options):
        return function(*[torch.from_numpy(np.ascontiguousarray(array)) for array in arrays], **options).numpy()

    functional = torch.nn.functional
    return SimpleNamespace(
        conv=lambda x, w, b, stride, pad: call(functional.conv2d, x, w, b, stride=stride, padding=pad),
        pool=partial(call, functional.avg_pool2d, kernel_size=2),
        resize=lambda x, size: call(functional.interpolate, x, size=size, mode="bilinear"),
    )


def anomaly_maps(weights, layers, padded=False, pads_maps=True):
    """The trained model's map, and tensorrtx's."""

    def conv(x, name, stride=1, pad=0):
        return layers.conv(x, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, pad)

    def patches(x, name):
        pads = [3, 3, 0, 1, 0] if "teacher.conv6.bias" in weights else [3, 3, 1]
        for i, pad in enumerate(pads, 1):
            x = conv(x, f"{name}.conv{i}", pad=pad * padded).clip(0)
            x = layers.pool(with_border(x, 1 * padded)) if i < 3 else x
        return conv(x, f"{name}.conv{len(pads) + 1}")

    def with_border(x, width):
        return np.pad(x, [(0, 0), (0, 0), (width, width), (width, width)])

    def scaled(difference, name, resize):
        distance = with_border((difference**2).mean(1, keepdims=True), 4 * pads_maps)
        low, high = weights[f"quantiles.qa_{name}"], weights[f"quantiles.qb_{name}"]
        return 0.1 * (resize(distance, 256) - low) / (high - low)

    x = data = plain.planar(np.float32((PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])[None])
    for i in range(1, 6):
        x = conv(x, f"ae.encoder.enconv{i}", 2, 1).clip(0)
    x = conv(x, "ae.encoder.enconv6")
    for i, size in enumerate([3, 8, 15, 32, 63, 127, 64 if padded else 56], 1):
        x = conv(layers.resize(x, size), f"ae.decoder.deconv{i}", pad=2 if i < 7 else 1).clip(0)
    teacher = (patches(data, "teacher") - weights["mean_std.mean"]) / weights["mean_std.std"]
    first, second = np.split(patches(data, "student"), 2, 1)
    rebuilt = conv(x, "ae.decoder.deconv8", pad=1)
    trained = (scaled(teacher - first, "st", layers.resize) + scaled(rebuilt - second, "ae", layers.resize)) / 2
    return trained, scaled(teacher - first, "st", resize_like_tensorrt)


def check(folder, want, *arguments, tolerance=1e-4):
    write_picture(folder / "part.ppm", PIXELS)
    done = application("efficientad", "-i", "part.ppm", "--save-maps", *arguments, cwd=folder)
    got = np.load(folder / "part_map.npy")
    assert_close(got, want, tolerance)
    assert f"part.ppm: anomaly score {got.max():.6f}, drawn in ./part_heat.png" in done.stdout
    assert (folder / "part_heat.png").read_bytes().startswith(b"\x89PNG")
    return done


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    weights = seeded_weights(16)
    return write_wts(tmp_path_factory.mktemp("narrow") / "model.wts", weights), anomaly_maps(weights, NUMPY)


@MODES
def test_narrow_model_and_saved_engine(tmp_path, narrow, mode):
    path, maps = narrow
    check(tmp_path, maps[len(mode)], "-m", path, *mode, "--save-engine", "e.ingot")
    check(tmp_path, maps[len(mode)], "--load-engine", "e.ingot", *mode)


@pytest.mark.parametrize(("small", "padded", "pads_maps"), [(1, 0, 1), (1, 1, 0), (0, 1, 1)])
def test_the_other_published_forms(tmp_path, small, padded, pads_maps):
    weights = seeded_weights(16, small)
    path = write_wts(tmp_path / "m.wts", weights)
    flags = ["--padded"] * padded + ["--unpadded-maps"] * (not pads_maps)
    check(tmp_path, anomaly_maps(weights, NUMPY, padded, pads_maps)[0], "-m", path, *flags)


def test_a_threshold_sorts_and_is_remembered(tmp_path, narrow):
    write_picture(tmp_path / "part.ppm", PIXELS)
    score = narrow[1][0].max()
    for verdict, arguments in [
        ("defective", ["-m", narrow[0], "--threshold", score - 0.01, "--save-engine", "e.ingot"]),
        ("defective", ["--load-engine", "e.ingot"]),
        ("good", ["--load-engine", "e.ingot", "--threshold", score + 0.01]),
    ]:
        assert f", {verdict}, " in application("efficientad", "-i", "part.ppm", *arguments, cwd=tmp_path).stdout
        (tmp_path / verdict / "part_heat.png").unlink()


def test_the_weights_are_not_replaced(tmp_path, narrow):
    (tmp_path / "part_map.npy").write_bytes(narrow[0].read_bytes())
    write_picture(tmp_path / "part.ppm", PIXELS)
    assert_keeps_its_inputs(tmp_path, "ingot-efficientad", "-m", "part_map.npy", "-i", "part.ppm", "--save-maps")


def test_int8_calibrates_and_caches(tmp_path, narrow):
    path, maps = narrow
    arguments = ["-m", path, "--precision", "int8", "--calibration-cache", "cache"]
    assert "is saved in cache" in check(tmp_path, maps[0], *arguments, tolerance=0.1).stderr
    assert "is read from cache" in check(tmp_path, maps[0], *arguments, tolerance=0.1).stderr
    done = application("efficientad", *arguments, "--tensorrtx", "-i", "part.ppm", cwd=tmp_path, status=1)
    assert "another model" in done.stderr


def test_missing_tensor_is_named(tmp_path):
    weights = seeded_weights(32)
    del weights["student.conv3.weight"]
    picture = write_picture(tmp_path / "part.ppm", PIXELS)
    done = application("efficientad", "-m", write_wts(tmp_path / "m.wts", weights), "-i", picture, status=1)
    assert "m.wts: there is no tensor 'student.conv3.weight'" in done.stderr


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Goes through a checkpoint as anomalib saves it."""
    torch = pytest.importorskip("torch")
    folder, weights = tmp_path_factory.mktemp("full"), seeded_weights(1)
    assert (len(weights), sum(array.size for array in weights.values())) == (58, 20_739_204)
    state = {f"model.{name}": torch.from_numpy(array) for name, array in weights.items()}
    torch.save({"epoch": 7, "state_dict": state | {"image_threshold.value": torch.tensor(0.5)}}, folder / "m.ckpt")
    script = ROOT / "examples/efficientad/checkpoint_to_wts.py"
    subprocess.run([sys.executable, script, folder / "m.ckpt", folder / "m.wts"], check=True)
    (folder / "m.ckpt").unlink()
    yield folder / "m.wts", anomaly_maps(weights, pytorch_layers(torch))
    (folder / "m.wts").unlink()


@MODES
def test_full_model_matches_pytorch(tmp_path, full, mode):
    path, maps = full
    check(tmp_path, maps[len(mode)], "-m", path, *mode)
