"""Writes the files that fuzzing starts from, in a folder for each target: python write_seeds.py FOLDER"""

import importlib
import io
import json
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
from onnx.backend.test.case.node import collect_testcases
from PIL import Image

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "import"), str(TESTS / "examples")]
files, caffe, uff, tflite, ssd, multi = map(
    importlib.import_module, ["support.model_files", "test_caffe", "test_uff", "test_tflite", "test_ssd", "test_multi"]
)

ONNX_BODIES = [
    "y = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w)",
    "y = ConvTranspose<strides=[2,2], output_padding=[1,0]>(x, w)",
    "p = MaxPool<kernel_shape=[2,2], ceil_mode=1>(x) y = AveragePool<kernel_shape=[2,1]>(p)",
    "t = Transpose<perm=[0,2,3,1]>(x) s = Softmax<axis=1>(t) y = MatMul(t, w)",
    "s = Shape(x) r = Reshape(x, s) c = Concat<axis=1>(r, x) y = Slice(c, i, j, j)",
    "g = Gather<axis=2>(x, i) y, k = TopK(g, j)",
    "s = Constant<value_floats=[1.0,1.0,2.0,0.5]>() y = Resize<mode='linear'>(x, , s)",
    "p = Constant<value_ints=[0,0,1,1,0,0,2,0]>() q = Pad<mode='reflect'>(x, p) y = ReduceMean(q, j)",
    "s = Constant<value_float=0.5>() q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)",
    "a, b = Split<axis=1, num_outputs=2>(x) y = Einsum<equation='ncij,ncjk->ncik'>(a, b)",
    "c = Cast<to=9>(j) y = If<then_branch = t () => (r) { r = Relu(x) }, else_branch = e () => (n) { n = Neg(x) }>(c)",
    "y, z = Loop<body = b (int64 n, bool c, float[1,2,4,4] v) => (d, u, o)"
    "{ d = Identity(c) u = Add(v, x) o = Tanh(v) }>(j, , x)",
]


def onnx_seeds():
    head = '<ir_version: 9, opset_import: ["": 18]> g (float[N,2,4,4] x) => (y)'
    constants = "<float[2,2,2,1] w = {1,2,3,4,5,6,7,8}, int64[1] i = {0}, int64[1] j = {1}>"
    for body in ONNX_BODIES:
        yield onnx.parser.parse_model(f"{head} {constants} {{ {body} }}".replace("'", '"')).SerializeToString()


def onnx_node_seeds():
    """ONNX's own tests of every operator. Small integer inputs become constants, as exporters write them."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        graph = case.model.graph
        for port, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=False):
            if isinstance(value, np.ndarray) and value.size <= (16 if value.dtype.kind == "i" else 4):
                graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
        if case.model.ByteSize() < 2000 and "_expanded" not in case.name:
            yield case.model.SerializeToString()


def table_seeds():
    yield b"cat\r\n\r\ndog\n"
    user = "user : 1\nitems : [1, 2]\npredicted_max_rating_item : 2\npredicted_max_rating_prob : [0.5]\n#####\n"
    yield (user * 2).encode("utf-16")
    table = multi.Table()
    for count in range(1, len(table.ops) + 1):
        ops = table.ops[:count]
        tensors = {name: table.tensors[name] for op in ops for name in [*op["inputs"], op["output"]]}
        yield json.dumps({"input": "x", "output": ops[-1]["output"], "tensors": tensors, "ops": ops}).encode()


def caffe_seeds():
    for name, entry in caffe.LAYERS.items():
        yield caffe.prototxt([name]).encode() + b"\0" + files.caffemodel({name: entry[2]})
    yield (ssd.NETWORK % "").encode() + b"\0" + files.caffemodel({"loc": [[0] * 192], "conf": [[1] * 144]}, old=True)


def gpu_cache_seed(*maps):
    def counted(items, contents):
        return len(items).to_bytes(8, "little") + contents

    return b"".join(counted(m, b"".join(counted(text, text) for pair in m.items() for text in pair)) for m in maps)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def picture_seeds():
    picture = Image.fromarray(np.arange(180, dtype=np.uint8).reshape(6, 10, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = {"PNG": "1 P RGBA I;16", "JPEG": "L RGB CMYK", "BMP": "1 P RGB RGBA", "PPM": "L RGB"}
    for kind, modes in kinds.items():
        for mode in modes.split():
            yield saved(lambda file, kind=kind, mode=mode: picture.convert(mode).save(file, kind, exif=exif))
    yield saved(lambda file: picture.save(file, "JPEG", progressive=True))
    yield b"P3 # plain\n2 1\n1000\n1 2 3 4 5 1000\n"


def openvino_seeds(scratch):
    writer = importlib.import_module("support.openvino_files")
    text, weights = scratch.with_suffix(".xml"), scratch.with_suffix(".bin")
    for name in writer.LAYERS:
        yield writer.write_layer(text, name, free_batch=True).read_bytes() + b"\0" + weights.read_bytes()
    text.unlink()
    weights.unlink()


def torch_seeds():
    """The archive, and its program with inputs in place of the weights."""
    path = TESTS / "import/pt2/kept.pt2"
    with zipfile.ZipFile(path) as archive:
        program = json.loads(archive.read(next(name for name in archive.namelist() if name.endswith("/model.json"))))
    module = program["graph_module"]
    module["signature"]["input_specs"] = [{"user_input": {"arg": each}} for each in module["graph"]["inputs"]]
    return [path.read_bytes(), json.dumps(program).encode()]


def request_seeds():
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
    n = {"name": "n", "datatype": "INT8", "shape": [2], "data": [1, -2]}
    whole = {"id": "a", "inputs": [x, n], "outputs": [{"name": "y", "parameters": {"binary_data": True}}]}
    return [json.dumps(whole).encode() + bytes(9), json.dumps({"inputs": {"x": [[1.5, 2]], "n": [True, 3]}}).encode()]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    scratch, kept = folder / "scratch", TESTS / "format/format1"
    arrays = [
        np.eye(3, 2, dtype=kind, order=order) for kind, order in [("<f4", "C"), (">f8", "F"), ("?", "C"), ("<i8", "C")]
    ]
    seeds = {
        "caffe": caffe_seeds(),
        "calibration": [(kept / "fp32.calibration").read_bytes(), (kept / "fp32.ranges").read_bytes()],
        "engine": [path.read_bytes() for path in sorted(kept.glob("*.ingot"))],
        "gpu_cache": [gpu_cache_seed({b"a": b"\x7fELF", b"b": b""}, {b"step": b"variant"}), gpu_cache_seed({}, {})],
        "onnx": [*onnx_seeds(), *onnx_node_seeds()],
        "openvino": openvino_seeds(scratch),
        "picture": picture_seeds(),
        "request": request_seeds(),
        "samples": [
            *(saved(lambda file, array=array: np.save(file, array)) for array in arrays),
            np.int32([1, 1, 2, 2]).tobytes() + bytes(16),
        ],
        "tables": table_seeds(),
        "tflite": [tflite.write_operators(scratch, [name]).read_bytes() for name in tflite.OPERATORS],
        "torch": torch_seeds(),
        "uff": [uff.write_operations(scratch, [name]).read_bytes() for name in uff.OPERATIONS],
        "weights": [
            b"1\nw 3 3f800000 00000000 c0200000\n",
            "2\nh 1 1 3c00\r\nb 2 2 80 7f".encode("utf-16"),
            b"2\na 2 (2, 2) abcd\nc 0 () abcd\n",
            *(files.caffe_blob(np.ones((1, 2, 2, 2)), old) for old in (False, True)),
        ],
    }
    scratch.unlink()
    for target, contents in seeds.items():
        (folder / target).mkdir(exist_ok=True)
        for number, seed in enumerate(contents):
            (folder / target / f"seed{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
