"""Subgraphs, functions, stored tensors, and files that are wrong."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_matches_runtime, parse, random, save

from support.programs import assert_close, execute, run_model

X = random(2, 3)
DENSE = "model (float[2, 3] x) => (float[2, 4] y) { y = MatMul (x, w) }"


def refusal(path, *arguments):
    message = execute("ingot", "inspect", path, *arguments, status=1).stderr
    assert str(path) in message
    return message


@pytest.mark.parametrize("sign", [1, -1])
def test_nested_branches_of_different_ranks(tmp_path, sign):
    text = """model (float[N, 3] x, bool inner) => (float[] y) {
      total = ReduceSum <keepdims = 0> (x)
      positive = Greater (total, zero)
      chosen = If (positive) <
        then_branch = a () => (float[] t) { t = If (inner) <
          then_branch = b () => (float[] u) { u = MatMul (x, w) },
          else_branch = c () => (float[] v) { v = Identity (x) }> },
        else_branch = d () => (float[] e) { e = ReduceMax <axes = [0], keepdims = 0> (x) }>
      y = Softmax (chosen) }"""
    model = parse(text, zero=np.float32(0), w=random(3, 4))
    assert_matches_runtime(model, tmp_path, {"x": np.abs(X) * sign, "inner": np.array(True)})


def test_a_branch_that_does_not_fit_fails_only_when_taken(tmp_path):
    text = """model (float[2, 3] x, bool wide) => (float[2, 4] y) {
      y = If (wide) <then_branch = a () => (float[2, 4] t) { t = MatMul (x, long) },
                     else_branch = b () => (float[2, 4] e) { e = MatMul (x, w) }> }"""
    path = save(parse(text, w=random(3, 4), long=random(6, 4)), tmp_path)
    assert_close(run_model(path, {"x": X, "wide": np.array(False)})["y"], X @ random(3, 4))
    assert "'t' (MatMul): cannot multiply" in run_model(path, {"x": X, "wide": np.array(True)}, status=1, fallback=True)


@pytest.mark.parametrize("trips", [0, 2, 100])
def test_loop_that_grows_a_tensor_until_a_condition(tmp_path, trips):
    text = """model (float[N, 3] x, int64 trips) => (float[M, 3] y, int64[K] sizes) {
      y, sizes = Loop (trips, yes, x) <body = body (int64 i, bool going, float[?, 3] rows)
                                               => (bool more, float[?, 3] longer, int64 size) {
        longer = Concat <axis = 0> (rows, x)
        size = Size (longer)
        more = Less (size, limit) }> }"""
    model = parse(text, yes=np.array(True), limit=np.int64(30))
    assert_matches_runtime(model, tmp_path, {"x": X, "trips": np.array(trips)})


def test_counted_loop(tmp_path):
    text = """model (float[N, 3] x) => (float[N, 3] y) {
      y = Loop (three, yes, x) <body = body (int64 i, bool going, float[N, 3] a) => (bool more, float[N, 3] b) {
        more = Identity (going)
        step = Cast <to = 1> (i)
        product = MatMul (a, w)
        b = Add (product, step) }> }"""
    assert_matches_runtime(parse(text, three=np.int64(3), yes=np.array(True), w=random(3, 3)), tmp_path, {"x": X})


SPLIT_BY_A_LOOP = """model (float[N, 7] x {}) => (float[N, 1] first, float[N, 4] last, float[N, 7] y) {{
  none = SequenceEmpty <dtype = 1> ()
  parts = Loop (two, yes, none) <body = body (int64 i, bool going, seq(float) some) => (bool more, seq(float) grown) {{
    more = Identity (yes)
    start = Gather (starts, i)
    end = Gather (ends, i)
    part = Slice (x, start, end, axis)
    grown = SequenceInsert (some, part) }}>
  rest = Slice (x, three, seven, axis)
  all = SequenceInsert (parts, rest)
  first = SequenceAt (all, zero)
  last = SequenceAt (all, two)
  y = ConcatFromSequence <axis = 1> (all) }}"""
PLACES = {"starts": [[0], [1]], "ends": [[1], [3]], "axis": [1], "three": [3], "seven": [7], "zero": 0, "yes": True}


def test_a_counted_loop_grows_a_sequence_of_unequal_parts_as_pytorch_exports_tensor_split(tmp_path):
    model = parse(SPLIT_BY_A_LOOP.format(""), two=np.int64(2), **{k: np.array(v) for k, v in PLACES.items()})
    assert_matches_runtime(model, tmp_path, {"x": random(2, 7)})


def test_unequal_parts_are_refused_if_only_a_run_counts_them(tmp_path):
    model = parse(SPLIT_BY_A_LOOP.format(", int64 two"), **{k: np.array(v) for k, v in PLACES.items()})
    message = run_model(save(model, tmp_path), {"x": random(2, 7), "two": np.array(2)}, status=1, fallback=True)
    assert "'parts' (Loop): iteration 1 gives a scanned result of shape [1, 2, 2], unlike those before it" in message


def test_scan_backward_along_an_inner_axis(tmp_path):
    text = """model (float[N, T] x, float[N] start) => (float[N] last, float[N, T] y) {
      last, y = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
          scan_input_directions = [1], scan_output_directions = [1],
          body = body (float[N] sum, float[N] next) => (float[N] more, float[N] shown) {
        more = Add (sum, next)
        shown = Neg (more) }> }"""
    assert_matches_runtime(parse(text), tmp_path, {"x": X, "start": random(2)})


def test_functions_pass_attributes_and_optional_inputs(tmp_path):
    text = """model (float[N, 3] x) => (float[N, 3] y) { a = local.Outer <slope = 0.5> (x)  y = local.Inner (a, top) }
      <domain: "local", opset_import: ["" : 17, "local" : 1]>
      Outer <slope> (x) => (y) { a = Neg (x)  y = local.Inner <leak: float = @slope> (a) }
      <domain: "local", opset_import: ["" : 17]>
      Inner <leak: float = 0.25> (x, most) => (y) {
        a = LeakyRelu <alpha: float = @leak> (x)
        y = Clip (a, "", most) }"""
    got = run_model(save(parse(text, top=np.float32(0.3)), tmp_path), {"x": X})
    assert_close(got["y"], np.minimum(np.where(X > 0, -X * 0.5 * 0.25, -X), 0.3))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """model (float[2] x) => (float[2] y) { y = local.Again (x) }
      <domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again (x) }"""
    assert "nested past the limit" in refusal(save(parse(text), tmp_path))


def test_nodes_in_any_order_but_no_cycle(tmp_path):
    model = parse("model (float[2, 3] x) => (float[2, 3] y) { y = Neg (a)  a = Relu (x) }")
    assert_close(run_model(save(model, tmp_path), {"x": X})["y"], -np.maximum(X, 0))
    model.graph.node[1].input[0] = "y"
    assert "depends on its own result" in refusal(save(model, tmp_path))


def test_all_unsupported_operators_are_listed_and_can_be_cut_off(tmp_path):
    text = """model (float[2, 3] x, bool c) => (float[2, 3] y) {
      a = Relu (x)
      b = local.First (a)
      y = If (c) <then_branch = t () => (float[] t) { t = Second (b) },
                  else_branch = e () => (float[] e) { e = Neg (b) }> }"""
    path = save(parse(text), tmp_path)
    assert "Second ('t'), local.First ('b')" in refusal(path)
    assert_close(run_model(path, {"x": X, "c": np.array(True)}, outputs=["a"])["a"], np.maximum(X, 0))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Conv (x, w)", "'y' (Conv): weights expect 64 channels, input has 32"),
        ("y = DeformConv <kernel_shape = [3, 3]> (x, w, x)", "kernel_shape disagrees with the weights"),
        ("y = Relu <alpha = 0.5> (x)", "'y' (Relu): attribute 'alpha' is unsupported"),
        ("y = Softmax <axis = 0.5> (x)", "attribute 'axis' is of the wrong kind"),
        ("y = Add (x, missing)", "nothing in the model defines the tensor 'missing'"),
        ("y = Relu (x) y = Neg (x)", "'y' is defined twice"),
        ("y, z = Split <axis = 1> (x, sizes)", "do not add up"),
        ("z = Relu (x)", "output 'y'"),
    ],
)
def test_a_mistake_is_named(tmp_path, nodes, message):
    text = f"model (float[1, 32, 5, 5] x) => (float[] y) {{ {nodes} }}"
    assert message in refusal(save(parse(text, w=random(8, 64, 1, 1), sizes=np.array([8, 8])), tmp_path))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = parse(DENSE, w=random(3, 4)).SerializeToString()
    for length in range(0, whole.index(b"local") - 8, 7):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert any(words in refusal(tmp_path / "cut.onnx") for words in ("cut short", "is empty"))


@pytest.mark.parametrize(
    ("name", "contents", "kind"),
    [
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("a.tflite", b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        ("a.pt", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "PyTorch checkpoint"),
        ("a.onnx", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        ("a.plan", b"ftrt" + bytes(60), "TensorRT plan"),
        ("a.onnx", b'\x40\0\0\0\0\0\0\0{"w":{"data_offsets":[0,4]}}', "safetensors"),
        ("a.caffemodel", b"\x0a\x01x", "give its .prototxt"),
        ("a.txt", b"text", "not a kind of model"),
    ],
)
def test_other_kinds_of_file_are_named(tmp_path, name, contents, kind):
    (tmp_path / name).write_bytes(contents)
    assert kind in refusal(tmp_path / name)


def with_external_weights(folder, location):
    model = parse(DENSE, w=random(3, 4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=3, length=48)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "Modèle 1.ONNX").write_bytes(model.SerializeToString())
    return folder / "Modèle 1.ONNX"


STORED = b"pad" + random(3, 4).tobytes()


def test_external_data(tmp_path):
    path = with_external_weights(tmp_path, "data/weights.bin")
    assert "cannot open external data 'data/weights.bin'" in refusal(path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").write_bytes(STORED[:-1])
    assert "cut short" in refusal(path)
    (tmp_path / "data/weights.bin").write_bytes(STORED)
    assert_close(run_model(path, {"x": X})["y"], X @ random(3, 4))


def test_external_data_stays_in_the_folder(tmp_path):
    (tmp_path / "outside.bin").write_bytes(STORED)
    for location in ("../outside.bin", "a/../../outside.bin", str(tmp_path / "outside.bin")):
        assert "outside the model's folder" in refusal(with_external_weights(tmp_path / "model", location))
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    assert "leaves the model's folder" in refusal(with_external_weights(tmp_path / "model", "link.bin"))


def test_a_model_and_its_data_may_be_links_into_one_store(tmp_path):
    (tmp_path / "model.onnx").symlink_to(with_external_weights(tmp_path / "store", "weights.bin"))
    (tmp_path / "store/blob").write_bytes(STORED)
    (tmp_path / "weights.bin").symlink_to("store/blob")
    assert_close(run_model(tmp_path / "model.onnx", {"x": X})["y"], X @ random(3, 4))


@pytest.mark.parametrize("shared_files", [["model.onnx", "weights.bin"], ["model.onnx"], ["weights.bin"]])
def test_a_model_in_hugging_faces_cache(tmp_path, shared_files):
    repository = tmp_path / "hub/models--owner--name"
    folder = repository / "snapshots/revision/onnx"
    folder.mkdir(parents=True)
    (repository / "blobs").mkdir()
    with_external_weights(tmp_path, "weights.bin").replace(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").write_bytes(STORED)
    for name, digest in {"model.onnx": "a1a1", "weights.bin": "b2b2"}.items():
        blob = (tmp_path / name).rename(repository / "blobs" / digest)
        (folder / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared_files:
            (tmp_path / "hub/blobs" / digest[:2]).mkdir(parents=True)
            blob.rename(tmp_path / "hub/blobs" / digest[:2] / digest)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    assert_close(run_model(folder / "model.onnx", {"x": X})["y"], X @ random(3, 4))

    (tmp_path / "hub/token").write_bytes(STORED)
    (repository / "blobs/b2b2").unlink()
    (repository / "blobs/b2b2").symlink_to("../../token")
    assert "leaves the model's folder" in refusal(folder / "model.onnx")


def test_weights_must_fill_their_shape(tmp_path):
    model = parse(DENSE, w=random(3, 4))
    model.graph.initializer[0].dims[1] = 1 << 20
    assert "initializer 'w': float32[3, 1048576] takes 12582912 bytes, but 48" in refusal(save(model, tmp_path))


def test_sparse_weights(tmp_path):
    model = parse(DENSE)
    values = onnx.numpy_helper.from_array(np.float32([2, 3]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([1, 11]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3, 4]))
    assert_close(run_model(save(model, tmp_path), {"x": X})["y"], X @ np.float32([[0, 2, 0, 0], [0] * 4, [0, 0, 0, 3]]))


def test_four_bit_weights_in_blocks(tmp_path):
    text = """model (float[N, 3] x) => (float[N, 4] y) {
      w = DequantizeLinear <axis = 0, block_size = 2> (packed, scales)
      y = MatMul (x, w) }"""
    model = parse(text, 21, scales=np.abs(random(2, 4)))
    model.graph.initializer.append(onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [3, 4], range(-8, 4)))
    assert_matches_runtime(model, tmp_path, {"x": X})


def test_a_float16_model_computes_in_float32_and_rounds_at_its_casts(tmp_path):
    text = """model (float16[2] x, float[2] z) => (float16[2] y, float[2] rounded) {
      square = Mul (x, x)
      y = Div (square, x)
      half = CastLike (z, y)
      rounded = Cast <to = 1> (half) }"""
    x, z = np.float16([1000, 3]), np.float32([0.1, 2049])
    got = run_model(save(parse(text), tmp_path), {"x": x, "z": z})
    assert got["y"].dtype == np.float16
    assert got["y"].tolist() == x.tolist()
    assert got["rounded"].tolist() == z.astype(np.float16).tolist()


def test_a_given_shape_must_fit_the_model(tmp_path):
    path = save(parse("model (float[N, 3] x) => (float[N, 3] y) { y = Relu (x) }"), tmp_path)
    assert "float32[5, 3]" in execute("ingot", "inspect", path, "--shape", "x=5x3").stdout
    assert "input 'x': shape [5, 4] does not fit the model's [?, 3]" in refusal(path, "--shape", "x=5x4")
