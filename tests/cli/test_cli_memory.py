"""Small files whose names, attributes or working copies take far more memory than their tensors do."""

import struct
import zlib

import numpy as np
import onnx
import pytest
from hostile_files import capped, png_chunk, png_header, refusal, write
from onnx import helper

from support.model_files import field
from support.small_models import LENET, node, write_array, write_model
from support.tflite_files import Tflite, ints

LONG_NAME = "n" * 100_000


def expect_limit(*arguments):
    assert "limit of 64" in refusal(*arguments, "--limit", "memory_bytes=64M")


def run_arguments(folder, nodes, constants=None, outputs=("y",)):
    """For a model whose input x is one float."""
    model = write_model(folder / "m.onnx", nodes, {"x": [1]}, outputs, constants)
    return "run", model, "-i", write_array(folder / "x.npy", np.float32([1]))


def write_calls(path, innermost, levels, copies=2, name=None, shape=(1,)):
    """Functions that each call the one before `copies` times. The first is the node `innermost`, from x to y."""

    def calls(level):
        names = ["x", *(f"t{i}" for i in range(copies - 1)), "y"]
        return [node(f"f{level}", [x], [y], name, domain="local") for x, y in zip(names, names[1:], strict=False)]

    model = onnx.load(write_model(path, calls(levels), {"x": list(shape)}, ["y"]))
    for level in range(levels + 1):
        body = calls(level - 1) if level else innermost
        model.functions.append(helper.make_function("local", f"f{level}", ["x"], ["y"], body, model.opset_import))
    return write(path, model.SerializeToString())


def test_a_name_that_functions_repeat(tmp_path):
    expect_limit("inspect", write_calls(tmp_path / "m.onnx", [node("Neg", ["x"], ["y"], LONG_NAME)], 16))


def test_nodes_that_functions_repeat(tmp_path):
    expect_limit("inspect", write_calls(tmp_path / "m.onnx", [node("LRN", ["x"], ["y"], size=999)], 16, shape=[1, 1]))


def test_an_attribute_that_functions_repeat(tmp_path):
    # Of an input whose rank is unknown, so that nothing can be said against the permutation.
    body = [
        node("Cast", ["x"], ["i"], to=7),
        node("NonZero", ["i"], ["n"]),
        node("Squeeze", ["n"], ["s"]),
        node("Transpose", ["s"], ["t"], perm=[0] * 100_000),
        node("Identity", ["x"], ["y"]),
    ]
    expect_limit("inspect", write_calls(tmp_path / "m.onnx", body, 14))


def test_names_that_grow_with_each_call(tmp_path):
    model = write_calls(tmp_path / "m.onnx", [node("Neg", ["x"], ["y"])], 30, copies=1, name=LONG_NAME * 10)
    assert "limit of 65536 bytes" in refusal("inspect", model)


def test_a_name_that_many_layers_read(tmp_path):
    nodes = [node("Neg", ["x"], [LONG_NAME]), node("Identity", [LONG_NAME], ["a"])]
    nodes += [node("Concat", ["a"] * 20_000, ["y"], axis=0)]
    expect_limit(*run_arguments(tmp_path, nodes))


def test_a_constant_that_nodes_read_many_times(tmp_path):
    nodes = [node("Concat", ["x"] + ["c"] * 300_000, ["y"], axis=0)]
    expect_limit("inspect", run_arguments(tmp_path, nodes, {"c": np.zeros(1024, np.float32)})[1])


def test_copies_of_a_sequence(tmp_path):
    nodes = [node("SequenceConstruct", ["x"] * 20_000, ["s"]), node("Neg", ["x"], ["y"])]
    nodes += [node("Identity", ["s"], [f"s{i}"]) for i in range(5000)]
    expect_limit(*run_arguments(tmp_path, nodes))


def test_empty_attributes(tmp_path):
    expect_limit("inspect", write(tmp_path / "m.onnx", field(7, field(1, field(5, b"") * 5_000_000))))


def test_a_list_of_sizes_that_is_a_large_tensor(tmp_path):
    nodes = [node("Expand", ["c", "size"], ["sizes"]), node("Reshape", ["x", "sizes"], ["y"])]
    assert "limit of 1048576" in refusal(*run_arguments(tmp_path, nodes, {"c": [1], "size": [1 << 25]}))


def spread(shape, dtype=np.float32):
    """The nodes and constants that make "wide", of that shape, from x."""
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return [node("Cast", ["x"], ["one"], to=to), node("Expand", ["one", "shape"], ["wide"])], {"shape": shape}


LONG = 1 << 28
# The shape and type of "wide", the node that reads it, and that node's constants.
WORKING_COPIES = {
    "unique rows": ([LONG, 0], np.int8, node("Unique", ["wide"], ["y"], axis=0), {}),
    "unique values": ([1 << 24], np.int8, node("Unique", ["wide"], ["y"]), {}),
    "sort keys": ([1 << 24], np.int8, node("ArgMax", ["wide"], ["y"]), {}),
    "totals": ([1 << 23], np.int16, node("ReduceMax", ["wide"], ["y"]), {}),
    "product": ([1 << 23], np.int8, node("MatMulInteger", ["wide", "wide"], ["y"]), {}),
    "taps": ([1, 1, 200, 200, 200], np.int8, node("MaxPool", ["wide"], ["y"], kernel_shape=[200] * 3), {}),
    "resize tables": ([LONG, 1], np.int8, node("Resize", ["wide", "", "", "c"], ["y"]), {"c": [1, 1]}),
    "cubic tables": ([1], np.float32, node("Resize", ["wide", "", "", "c"], ["y"], mode="cubic"), {"c": [1 << 21]}),
    "pad tables": ([2], np.int8, node("Pad", ["wide", "c"], ["y"], mode="edge"), {"c": [0, 1 << 23]}),
    "box samples": (
        [1, 1, 1, 1],
        np.float32,
        node("RoiAlign", ["wide", "c", "i"], ["y"], output_height=20_000, sampling_ratio=4096),
        {"c": np.float32([[0, 0, 1, 1]]), "i": [0]},
    ),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("case", WORKING_COPIES)
def test_an_operators_working_copies(tmp_path, case, device):
    shape, dtype, reader, more = WORKING_COPIES[case]
    nodes, constants = spread(shape, dtype)
    arguments = [*run_arguments(tmp_path, [*nodes, reader], constants | more), "--device", device]
    if device == "cpu" and case in ("taps", "box samples"):  # Their tuned kernels make none.
        assert capped(*arguments, "--limit", "memory_bytes=64M").returncode == 0
    else:
        expect_limit(*arguments)


def test_the_best_classes_of_a_huge_batch(tmp_path):
    nodes, constants = spread([1 << 22, 1])
    expect_limit(*run_arguments(tmp_path, nodes, constants, ["wide"]), "--top", 1)


def test_a_calibration_batch_that_repeats_one_sample(tmp_path):
    nodes, weights = [node("MatMul", ["x", "w"], ["y"])], {"w": np.float32([[2]])}
    model = write_model(tmp_path / "m.onnx", nodes, {"x": [1 << 26, 1]}, ["y"], weights)
    sample = write_array(tmp_path / "x.npy", np.float32([[1]]))
    expect_limit("build", model, "-o", tmp_path / "m.ingot", "--precision", "int8", "--calibrate", sample)


def test_a_kernels_tables(tmp_path):
    nodes, constants = spread([1, 1, LONG, 1])
    nodes += [node("MaxPool", ["wide"], ["p"], kernel_shape=[1, 1]), node("ReduceMax", ["p"], ["y"])]
    expect_limit(*run_arguments(tmp_path, nodes, constants))


def test_a_long_chain_of_tiny_products_runs(tmp_path):
    nodes, constants = spread([200, 1])
    names = ["wide", *(f"t{i}" for i in range(3000)), "y"]
    nodes += [node("MatMul", [x, "w"], [y]) for x, y in zip(names, names[1:], strict=False)]
    done = capped(*run_arguments(tmp_path, nodes, constants | {"w": np.float32([[-1]])}))
    assert done.returncode == 0, done.stderr


def test_a_tflite_name_that_is_listed_many_times(tmp_path):
    model = Tflite()
    x = model.tensor(LONG_NAME, np.float32([1]))
    expect_limit("inspect", model.write(tmp_path / "m.tflite", [x] * 20_000, [x]))


def test_the_places_of_a_sparse_tflite_tensor(tmp_path):
    model = Tflite()
    x = model.tensor("x", np.int8([1]), constant=True)
    model.tensors[x] |= {0: ints(1 << 25), 6: {0: ints(0), 2: [{1: np.int32(1 << 25)}]}}
    expect_limit("inspect", model.write(tmp_path / "m.tflite", [], [x]))


def test_a_prototxt_name_for_a_long_list(tmp_path):
    model = write(tmp_path / "m.prototxt", f"{LONG_NAME}: [{'1,' * 1_000_000}1]".encode())
    expect_limit("inspect", model)


def test_a_prototxt_shape_for_many_inputs(tmp_path):
    text = f"input: [{'a,' * 20_000}a] input_shape {{ dim: [{'1,' * 20_000}1] }} layer {{ type: 'ReLU' }}"
    assert "20001 axes" in refusal("inspect", write(tmp_path / "m.prototxt", text.encode()))


def test_caffe_weights_that_many_layers_share(tmp_path):
    layer = "layer { name: 'w' type: 'Bias' bottom: 'x' top: 'x' }"
    model = write(tmp_path / "m.prototxt", f"input: 'x' input_shape {{ dim: [1, 100000] }} {layer * 5000}".encode())
    weights = write(tmp_path / "m.caffemodel", field(100, field(1, "w") + field(7, field(5, bytes(400_000)))))
    expect_limit("inspect", model, "--weights", weights)


def test_the_histograms_of_a_calibration_cache(tmp_path):
    text = "ingot-calibration 1\n" + "".join(f"tensor {i}\n" for i in range(50_000))
    cache = write(tmp_path / "c.cache", text.encode())
    expect_limit("build", LENET, "-o", tmp_path / "m.ingot", "--precision", "int8", "--calibration-cache", cache)


def test_the_coefficients_of_a_progressive_jpeg(tmp_path):
    frame = bytes.fromhex("ffd8 ffc2000b08") + struct.pack(">HH", 7000, 7000) + bytes.fromhex("01011100")
    expect_limit("run", LENET, "-i", write(tmp_path / "p.jpg", frame + bytes.fromhex("ffda0008010100000000")))


def test_a_pngs_text_is_not_unpacked(tmp_path):
    text = png_chunk(b"zTXtnote\0\0" + zlib.compress(b"a" * 7_000_000))
    pixel = png_chunk(b"IDAT" + zlib.compress(bytes(4)))
    picture = write(tmp_path / "p.png", png_header(1) + text * 900 + pixel + png_chunk(b"IEND"))
    done = capped("run", LENET, "-i", picture)
    assert done.returncode == 0, done.stderr
