"""Picture files and their pre-processing, against Pillow and OpenCV; and --draw."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from support.programs import assert_close, execute
from support.small_models import DIGITS, LENET, node, noise, write_array, write_identity, write_model

PHOTO = Image.fromarray(noise(6, 8, 3)).resize((61, 45), Image.Resampling.BILINEAR)
RGB = np.asarray(PHOTO)


@pytest.fixture
def photo(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def first_output(model, picture, *flags):
    execute("ingot", "run", model, "--input", picture, "--save", picture.parent, *flags)
    return np.load(picture.parent / "0.npy")


def fed(picture, shape, *flags, dtype=np.float32):
    """The tensor that a model with such an input is given."""
    return first_output(write_identity(picture.parent / "m.onnx", shape, dtype), picture, *flags)


def decoded(picture):
    return fed(picture, [1, "height", "width", 3], dtype=np.uint8)[0]


def assert_within(got, want, steps):
    assert got.shape == np.shape(want)
    assert np.abs(got.astype(float) - np.asarray(want)).max() <= steps


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("p.png", mode, {}) for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]],
        ("p.png", "P", {"transparency": 3, "bits": 4}),
        *[("p.bmp", mode, {}) for mode in ["RGB", "RGBA", "L", "P", "1"]],
        *[("p.jpg", mode, {"progressive": each}) for mode in ["RGB", "L", "CMYK"] for each in [False, True]],
        *[("p.webp", mode, {"lossless": each}) for mode in ["RGB", "RGBA"] for each in [False, True]],
        *[("p.tif", mode, {}) for mode in ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK"]],
        *[("p.tif", "RGB", {"compression": each}) for each in ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"]],
        ("p.tif", "RGB", {"big_tiff": True}),
        *[("p.gif", mode, {"interlace": each}) for mode in ["P", "L"] for each in [False, True]],
        ("p.gif", "P", {"transparency": 3}),
        *[
            (name, "RGB", {"save_all": True, "append_images": [PHOTO.rotate(180)]})
            for name in ["p.webp", "p.tif", "p.gif"]
        ],
        ("p.ppm", "RGB", {}),
        ("p.pgm", "L", {}),
    ],
)
def test_every_kind_of_file_reads_as_in_pillow(tmp_path, name, mode, options):
    picture = PHOTO.quantize(13) if mode == "P" else PHOTO.convert(mode)
    if "A" in mode:
        picture.putalpha(99)
    picture.save(tmp_path / name, **options)
    want = Image.open(tmp_path / name).convert("RGB")
    assert_within(decoded(tmp_path / name), want, 1 if name == "p.jpg" else 0)


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.ppm"])
def test_sixteen_bit_samples(tmp_path, name):
    samples = noise(9, 7, 3, dtype=np.uint16)
    cv2.imwrite(tmp_path / name, samples[..., ::-1])
    assert_within(decoded(tmp_path / name), samples / 257, 0.5)


@pytest.mark.parametrize("name", ["p.jpg", "p.png", "p.webp", "p.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, name, orientation):
    exif = Image.Exif()
    exif.endian = "<" if orientation % 2 else ">"
    exif[0x010F], exif[0x0112] = "a camera", orientation
    PHOTO.save(tmp_path / name, exif=exif)
    assert_within(decoded(tmp_path / name), ImageOps.exif_transpose(Image.open(tmp_path / name)), 1)


@pytest.mark.parametrize("name", ["p.jpg", "p.png", "p.webp", "p.tif", "p.gif", "p.bmp", "p.ppm"])
def test_a_truncated_picture_is_refused(tmp_path, name):
    path = tmp_path / name
    PHOTO.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert name in execute("ingot", "run", LENET, "--input", path, status=1).stderr


def test_cmyk_without_adobes_marker(tmp_path):
    path = tmp_path / "p.jpg"
    PHOTO.convert("CMYK").save(path)
    before, after = path.read_bytes().split(b"\xff\xee\x00\x0eAdobe")
    path.write_bytes(before + after[7:])
    assert_within(decoded(path), Image.open(path).convert("RGB"), 1)


def test_a_tiff_whose_tiles_overhang(tmp_path):
    tiles = noise(2, 16, 16).astype("<u2") * 257
    # Width, height, bits, black is zero, the tiles' width and height, and then where they are and their lengths.
    fields = [(256, 1, 21), (257, 1, 9), (258, 1, 16), (262, 1, 1), (322, 1, 16), (323, 1, 16)]
    fields += [(324, 2, 8 | 520 << 16), (325, 2, 512 | 512 << 16)]
    directory = b"".join(struct.pack("<HHII", tag, 3, count, value) for tag, count, value in fields)
    (tmp_path / "p.tif").write_bytes(
        b"II*\0" + struct.pack("<I", 1032) + tiles.tobytes() + b"\x08\0" + directory + bytes(4)
    )
    assert_within(decoded(tmp_path / "p.tif")[..., 0], np.hstack(tiles)[:9, :21] / 257, 0)


def test_a_tiff_of_measurements_is_refused(tmp_path):
    PHOTO.convert("F").save(tmp_path / "p.tif")
    assert "floating-point" in execute("ingot", "run", LENET, "--input", tmp_path / "p.tif", status=1).stderr


def test_no_picture_in_a_folder_is_passed_over(tmp_path):
    names = ["a.GIF", "b.tiff", "c.webp"]
    for name in names:
        Image.open(DIGITS / "7.png").save(tmp_path / name)
    for name in ["d.heic", "e.avif", "notes.txt"]:
        (tmp_path / name).touch()
    done = execute("ingot", "run", LENET, "--input", ".", "--top", 1, cwd=tmp_path)
    assert done.stdout.split()[0::3] == [f"./{name}" for name in names]
    assert done.stdout.split()[2::3] == ["7"] * 3
    assert "leaving out d.heic and 1 more" in done.stderr


@pytest.mark.parametrize("size", [(20, 16), (100, 70), (61, 10)])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizing_as_in_pillow_and_opencv(photo, size, mode):
    shape, flags = [1, size[1], size[0], 3], ["--interpolation", mode]
    assert_within(fed(photo, shape, *flags)[0], PHOTO.resize(size, Image.Resampling["BI" + mode.upper()]), 0)
    opencv = cv2.resize(RGB, size, interpolation=getattr(cv2, "INTER_" + mode.upper()))
    assert_within(fed(photo, shape, *flags, "--no-antialias")[0], opencv, 1)


def test_the_imagenet_recipe(photo):
    crop = np.asarray(PHOTO.resize((43, 32), Image.Resampling.BILINEAR))[2:30, 8:36]
    want = (crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_within(fed(photo, [1, 3, 28, 28], "--imagenet")[0], want.transpose(2, 0, 1), 1e-5)


def test_channel_order_mean_and_scale(photo):
    flags = ["--channel-order", "BGR", "--mean", "104,117,123", "--scale", "1/4"]
    want = (RGB[None, ..., ::-1] - np.float32([104, 117, 123])) / 4
    assert_close(fed(photo, [1, 45, 61, 3], *flags), want, 0)
    assert_close(fed(photo, [1, 3, "height", "width"], *flags), want.transpose(0, 3, 1, 2), 0)
    assert_within(fed(photo, [1, 45, 61, 3], "--mean", 128, dtype=np.int8)[0], RGB.astype(int) - 128, 0)
    assert_within(fed(photo, [1, 1, 45, 61])[0, 0], PHOTO.convert("L"), 1)


def test_an_engine_can_take_the_pictures_themselves(photo):
    folder = photo.parent
    mean = write_array(folder / "mean.npy", noise(3, 20, 16).astype(np.float32))
    flags = ["--channel-order", "bgr", "--mean", mean, "--std", "2,4,8"]
    want = fed(photo, ["batch", 3, 20, 16], *flags)
    execute("ingot", "build", folder / "m.onnx", "-o", folder / "e.ingot", "--take-pictures", *flags)
    assert "uint8[?, 20, 16, 3]" in execute("ingot", "inspect", folder / "e.ingot").stdout
    assert_close(first_output(folder / "e.ingot", photo), want)


def test_a_caffe_model_takes_the_size_of_the_picture_if_it_can(photo):
    def output_shape(layer, *flags):
        model = photo.parent / "m.prototxt"
        model.write_text(f'input: "x" input_shape {{ dim: [2, 3, 8, 9] }} layer {{ bottom: "x" top: "y" {layer} }}')
        return first_output(model, photo, *flags).shape

    assert output_shape('type: "ReLU"') == (1, 3, 45, 61)
    assert output_shape('type: "ReLU"', "--resize", "stretch") == (1, 3, 8, 9)
    assert output_shape('type: "ReLU"', "--shape", "1x3x5x6") == (1, 3, 5, 6)
    assert output_shape('type: "Reshape" reshape_param { shape { dim: [0, 216] } }') == (1, 216)


def test_detections_are_printed_and_drawn(tmp_path):
    rows = np.float32([[[[0, 1, 0.9, 0.2, 0.4, 0.8, 0.9], [0, 0, 0.3, 0, 0, 0.1, 0.1], [0, -1, 0, 0, 0, 0, 0]]]])
    model = write_model(tmp_path / "m.onnx", [node("Identity", ["r"], ["y"])], {"x": [1, 3, 8, 8]}, ["y"], {"r": rows})
    Image.new("RGB", (200, 100), (9, 9, 9)).save(tmp_path / "dark.png")
    (tmp_path / "labels").write_text("background\ncat\n")
    flags = ["--input", tmp_path / "dark.png", "--labels", tmp_path / "labels", "--draw", tmp_path / "out.png"]
    printed = execute("ingot", "run", model, *flags).stdout
    assert "0.9000  0.2000  0.4000  0.8000  0.9000  1 cat" in printed
    assert "background" not in printed
    changed = (np.asarray(Image.open(tmp_path / "out.png")) != 9).any(axis=2)
    assert np.flatnonzero(changed[60]).tolist() == [40, 41, 158, 159]
    assert np.flatnonzero(changed[:, 150]).tolist() == [40, 41, 88, 89]
    assert changed[35, 40:90].all()  # The caption.


@pytest.mark.parametrize(("name", "mean_error"), [("out.png", 1), ("out.ppm", 1), ("OUT.JPG", 3)])
def test_a_map_is_drawn_in_jet_colours(tmp_path, name, mean_error):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    model = write_identity(tmp_path / "m.onnx", [1, 1, 16, 256])
    execute("ingot", "run", model, "--input", tmp_path / "ramp.png", "--draw", tmp_path / name)
    want = (cv2.applyColorMap(ramp, cv2.COLORMAP_JET)[..., ::-1].astype(float) + ramp[..., None]) / 2
    assert np.abs(np.asarray(Image.open(tmp_path / name)) - want).mean() < mean_error


def test_each_item_of_a_batch_is_drawn_on_its_crop(photo):
    model = write_identity(photo.parent / "m.onnx", ["batch", 1, 12, 10])
    execute("ingot", "run", model, "--input", photo, photo, "--resize", "crop", "--draw", photo.parent / "out.png")
    assert [Image.open(photo.parent / f"out-{item}.png").size for item in range(2)] == [(10, 12)] * 2


def test_scores_cannot_be_drawn(tmp_path):
    done = execute("ingot", "run", LENET, "--input", DIGITS, "--draw", tmp_path / "out.png", status=1)
    assert "no output holds detections" in done.stderr


def draw_constant(photo, shape, status):
    """Draws an output of that shape, from a model that sees 96 by 128 pixels."""
    constants = {"c": noise(*shape).astype(np.float32)}
    model = write_model(photo.parent / "m.onnx", [node("Neg", ["c"], ["y"])], {"x": [1, 3, 96, 128]}, ["y"], constants)
    return execute("ingot", "run", model, "--input", photo, "--draw", photo.parent / "out.png", status=status).stderr


@pytest.mark.parametrize("shape", [(1, 252, 85), (1, 84, 252), (1, 100, 92), (1, 1, 100, 6), (1, 252, 4, 1), (5, 6)])
def test_a_detectors_table_is_not_a_map(photo, shape):
    assert "table of candidates" in draw_constant(photo, shape, status=1)


@pytest.mark.parametrize("shape", [(1, 3, 4), (1, 11, 15), (1, 56, 88), (48, 64), (1, 1, 32, 32), (1, 24, 32, 1)])
def test_a_map_may_be_strided_or_cropped(photo, shape):
    assert "blue is" in draw_constant(photo, shape, status=0)
