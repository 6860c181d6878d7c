"""Small files that ask for a great deal. Each is refused by name, under a cap on memory and on time."""

import struct

import numpy as np
import onnx
import pytest
from hostile_files import png_chunk, png_header, refusal, write
from onnx import helper

from support.model_files import field
from support.programs import execute
from support.small_models import DIGITS, LENET, node, write_array, write_identity, write_model


@pytest.mark.parametrize(
    ("shape", "text"),
    [([1] * 17, "17 axes"), ([1 << 20] * 2, "limit of 17179869184 bytes"), ([1 << 62, 4, 0], "past the limit")],
)
def test_an_inputs_shape(tmp_path, shape, text):
    assert text in refusal("inspect", write_identity(tmp_path / "m.onnx", shape))


@pytest.mark.parametrize(
    ("op", "parameter"),
    [("Expand", [1 << 40, 2]), ("Tile", [1 << 62]), ("Pad", [1 << 62, 1 << 62]), ("Pad", [0, 1 << 40])],
)
def test_a_results_shape(tmp_path, op, parameter):
    model = write_model(tmp_path / "m.onnx", [node(op, ["x", "p"], ["y"], "huge")], {"x": [2]}, ["y"], {"p": parameter})
    assert "'huge'" in refusal("inspect", model)


def test_a_limit_can_be_raised(tmp_path):
    execute("ingot", "inspect", write_identity(tmp_path / "m.onnx", [1] * 17), "--limit", "rank=17")


def test_nodes(tmp_path):
    model = write(tmp_path / "m.onnx", field(7, field(1, b"") * 1_000_001))
    assert "limit of 1000000 nodes" in refusal("inspect", model)


def test_functions_that_double_at_each_level(tmp_path):
    def call(level, x, y):
        return node(f"f{level}", [x], [y], domain="local") if level else node("Neg", [x], [y])

    model = onnx.load(write_model(tmp_path / "m.onnx", [call(30, "x", "y")], {"x": [1]}, ["y"]))
    for level in range(30):
        body = [call(level, "x", "t"), call(level, "t", "y")]
        model.functions.append(helper.make_function("local", f"f{level + 1}", ["x"], ["y"], body, model.opset_import))
    assert "limit of 9999 nodes" in refusal(
        "inspect", write(tmp_path / "m.onnx", model.SerializeToString()), "--limit", "nodes=9999"
    )


def test_nesting(tmp_path):
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    assert "nested past the limit of 32" in refusal("inspect", write(tmp_path / "m.onnx", field(7, graph)))
    assert "more than 32 deep" in refusal("inspect", write(tmp_path / "m.prototxt", b"a {" * 1_000_000))


def test_loops_inside_loops_share_their_limit(tmp_path):
    inner = "d = Identity(c) w = Neg(v)"
    for _ in range(6):
        inner = f"d = Identity(c) w = Loop<body = b (int64 i, bool c, float[1] v) => (d, w) {{ {inner} }}>(n, , v)"
    header = '<ir_version: 9, opset_import: ["": 18]> g (float[1] v) => (w) <int64 n = {999}, bool c = {1}>'
    model = write(tmp_path / "m.onnx", onnx.parser.parse_model(f"{header} {{ {inner} }}").SerializeToString())
    x = write_array(tmp_path / "x.npy", np.float32([1]))
    assert "limit of 1000 iterations" in refusal("run", model, "-i", x, "--limit", "loop_iterations=1000")


HUGE_PICTURES = {
    "png": png_header(60000) + png_chunk(b"IDAT"),
    "jpg": bytes.fromhex("ffd8 ffc0000b08ea60ea6001011100 ffda0008010100003f00"),
    "bmp": b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, 2**31 - 1, -(2**31), 1, 24) + bytes(24),
    "ppm": b"P6 4294967295 4294967295 255\n",
}


@pytest.mark.parametrize("kind", HUGE_PICTURES)
def test_pictures(tmp_path, kind):
    assert "limit of 268435456 pixels" in refusal(
        "run", LENET, "-i", write(tmp_path / f"p.{kind}", HUGE_PICTURES[kind])
    )


@pytest.mark.parametrize(("shape", "text"), [((1 << 40, 1 << 40), "past the limit"), ((1 << 30,), "but 0 follow")])
def test_arrays(tmp_path, shape, text):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    assert text in refusal("run", LENET, "-i", tmp_path / "x.npy")


@pytest.mark.parametrize("source", ["x", "c"], ids=["activations", "constants"])
@pytest.mark.parametrize(
    ("size", "flags", "text"),
    [(1 << 22, ["--limit", "memory_bytes=64M"], "limit of 64"), (1 << 30, [], "out of host memory")],
)
def test_many_tensors_that_are_each_within_the_limit(tmp_path, source, size, flags, text):
    nodes = [node("Expand", [source, f"size{i}"], [f"y{i}"]) for i in range(50)]
    constants = {"c": np.float32([1])} | {f"size{i}": [size + i] for i in range(50)}
    model = write_model(tmp_path / "m.onnx", nodes, {"x": [1]}, [f"y{i}" for i in range(50)], constants)
    assert text in refusal("run", model, "-i", write_array(tmp_path / "x.npy", np.float32([1])), *flags)


def test_a_model_within_the_memory_limit_runs():
    execute("ingot", "run", LENET, "-i", DIGITS, "--threads", 1, "--limit", "memory_bytes=16M")
