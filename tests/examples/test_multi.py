import json
import re

import numpy as np
import pytest

from support.model_files import write_picture
from support.programs import ROOT, application, assert_keeps_its_inputs, execute, shared


def multi(*arguments, status=0):
    done = application("multi", *arguments, status=status)
    return done.stderr if status else done.stdout


def best_classes(printed):
    """(executor, model, best class) of each job."""
    return [(int(a), b, int(c)) for a, b, c in re.findall(r"executor (\d+) .*: (.*)\n +(\d+)", printed)]


class Table:
    """Writes a table with every kind of layer, and works out its result in NumPy."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.tensors, self.ops, self.data, self.real = {}, [], b"", {}
        self.input = self.add("x", "input", self.random.integers(0, 256, (1, 6, 6, 4), np.uint8), 0.02, 128)
        self.layer("transpose", ["x"], self.real["x"].transpose(0, 3, 1, 2), 0.02, 128, perm=[0, 3, 1, 2])
        x = np.pad(self.real["transpose"], [(0, 0), (0, 0), (0, 1), (0, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
        inputs, w, b = self.weights("transpose", (1, 4, 3, 3), 4)
        y = np.einsum("nchwyx,cyx->nchw", windows, w[0]) + b[:, None, None]
        keys = {"groups": 4, "stride": [2, 2], "pad_top_left_bottom_right": [0, 0, 1, 1]}
        x = self.layer("depthwise_conv", inputs, y, 0.0731, 120, **keys)
        inputs, w, b = self.weights("depthwise_conv", (4, 4, 1, 1), 4)
        y = self.layer("conv", inputs, np.einsum("nchw,ocyx->nohw", x, w) + b[:, None, None], 0.0917, 131)
        x = self.layer("add", ["depthwise_conv", "conv"], x + y, 0.1373, 125)
        x = self.layer("relu", ["add"], np.maximum(x, 0), 0.0671, 0)
        x = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]).reshape(1, 4, 2, 2, 2, 2).max((3, 5))
        self.layer("max_pool", ["relu"], x, 0.0671, 0, kernel=[2, 2], stride=[2, 2], rounding="ceil")
        x = self.layer("concat", ["max_pool", "max_pool"], np.concatenate([x, x], 1), 0.0671, 0, axis=1)
        x = self.layer("avg_pool", ["concat"], x.mean((2, 3), keepdims=True), 0.0533, 0, kernel=[2, 2], stride=[1, 1])
        x = self.layer("reshape", ["avg_pool"], x.reshape(1, 8), 0.0533, 0, shape=[1, 8])
        inputs, w, b = self.weights("reshape", (6, 8), 6)
        powers = np.exp(0.5 * self.layer("fully_connected", inputs, x @ w.T + b, 0.1129, 128))
        self.result = powers / powers.sum()
        self.tensors["y"] = {"role": "output", "dtype": "float32", "shape": [1, 6]}
        softmax = {
            "name": "last",
            "op": "softmax",
            "inputs": ["fully_connected"],
            "output": "y",
            "axis": 1,
            "beta": 0.5,
        }
        self.ops.append(softmax)

    def add(self, name, role, values, scale, zero):
        entry = {"role": role, "dtype": values.dtype.name, "shape": values.shape, "scale": scale, "zero_point": zero}
        if role == "constant":
            entry |= {"offset": len(self.data), "bytes": values.nbytes}
            self.data += values.tobytes()
        self.tensors[name] = entry
        self.real[name] = scale * (values.astype(float) - zero)
        return values

    def weights(self, source, shape, channels):
        names = [source, f"{source} weights", f"{source} bias"]
        self.add(names[1], "constant", self.random.integers(0, 256, shape, np.uint8), 0.007, 119)
        bias = self.random.integers(-999, 999, channels, np.int32)
        self.add(names[2], "constant", bias, 0.007 * self.tensors[source]["scale"], 0)
        return names, self.real[names[1]], self.real[names[2]]

    def layer(self, op, inputs, real, scale, zero, **keys):
        self.add(op, "activation", (np.round(real / scale) + zero).clip(0, 255).astype(np.uint8), scale, zero)
        self.ops.append({"name": op, "op": op, "inputs": inputs, "output": op, **keys})
        return self.real[op]

    def write(self, folder, encoding="utf-8", **changes):
        (folder / "net.export.data").write_bytes(self.data)
        (folder / "x.bin").write_bytes(self.input.tobytes())
        table = {"weights_file": "net.export.data", "input_file": "x.bin", "input": "x", "output": "y"}
        text = json.dumps(table | {"tensors": self.tensors, "ops": self.ops} | changes, indent=1)
        (folder / "net é.json").write_text(text, encoding, newline="\r\n")
        return folder / "net é.json"


def test_with_no_arguments_it_runs_the_bundled_lenet(tmp_path):
    jobs = best_classes(execute("ingot-multi", cwd=tmp_path).stdout)
    assert len(jobs) >= 2
    assert {job[1:] for job in jobs} == {("lenet.onnx", 7)}


def test_models_rotate_over_the_executors(tmp_path):
    table, lenet, digits = Table(), ROOT / "demo/lenet.onnx", ROOT / "demo/digits"
    files = [lenet, digits / "3.png", ROOT / "demo/lenet.labels", table.write(tmp_path), lenet, digits / "8.png"]
    printed = multi(*files, "--executors", 3, "--check")
    a, b, c = ("lenet.onnx", 3), ("net é.json", table.result.argmax()), ("lenet.onnx", 8)
    assert best_classes(printed) == [(0, *a), (0, *b), (1, *b), (1, *c), (2, *c), (2, *a)]
    assert "three" in printed
    assert printed.count("bit-identical") == 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_matches_numpy(tmp_path, encoding):
    table = Table()
    multi(table.write(tmp_path, encoding), "--executors", 1, "--save", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), table.result, rtol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.ops[2].update(op="lstm"), "layer 'conv': there is no operator 'lstm'"),
        (lambda table: table.ops[1].update(stride=[1, 1]), "but the table says"),
        (lambda table: table.ops[1].update(stride=[2.5, 2]), "whole number"),
        (lambda table: table.ops[3]["inputs"].append("x"), "too many inputs"),
        (lambda table: table.ops[3]["inputs"].pop(), "layer 'add'"),
        (lambda table: table.ops[0].pop("perm"), "'perm' not found"),
        (lambda table: table.ops.reverse(), "no tensor called 'fully_connected'"),
        (lambda table: table.tensors["x"].update(zero_point=256), "zero point 256 is out of range"),
        (lambda table: table.tensors["x"].update(scale=0), "above 0"),
        (lambda table: table.tensors["reshape bias"].update(offset=10**6), "net.export.data"),
        (lambda table: table.tensors["reshape bias"].update(bytes=6), "takes 24 bytes"),
        (lambda table: setattr(table, "input", np.zeros(145, np.uint8)), "has 145 bytes"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, spoil, message):
    table = Table()
    spoil(table)
    assert message in multi(table.write(tmp_path), status=1)


def test_a_picture_fills_a_fixed_batch(tmp_path):
    model = tmp_path / "m.prototxt"
    model.write_text("input: 'x' input_dim: [3, 1, 1, 2] layer { type: 'ReLU' bottom: 'x' top: 'y' }")
    multi(model, write_picture(tmp_path / "p.pgm", np.array([[7, 9]])), "--executors", 1, "--save", tmp_path)
    assert np.load(tmp_path / "0.npy").tolist() == [[[[7, 9]]]] * 3
    assert_keeps_its_inputs(tmp_path, "ingot-multi", model, "1.npy", "--executors", 1, "--save", ".")


def test_a_table_cannot_name_files_elsewhere(tmp_path):
    assert "beside the table" in multi(Table().write(tmp_path, weights_file="../net.export.data"), status=1)
    (tmp_path / "link").symlink_to(ROOT / "LICENSE")
    assert "beside the table" in multi(Table().write(tmp_path, weights_file="link"), status=1)


@pytest.mark.parametrize(("net", "steps"), [("lenet", 0), ("mobilenet", 3)])
def test_real_networks_give_their_results(tmp_path, net, steps):
    expected = json.loads((shared("data/timvx") / net / f"{net}.expected.json").read_text())
    table = shared("data/timvx") / net / f"{net}.graph.json"
    assert {job[2] for job in best_classes(multi(table, "--executors", 2, "--check"))} == {expected["top5"][0][0]}
    multi(table, "--executors", 1, "--output", expected["logits_tensor"], "--save", tmp_path)
    assert np.abs(np.load(tmp_path / "0.npy")[0] - np.array(expected["logits_uint8"])).max() <= steps


def test_the_resnet_table_builds_with_random_weights(tmp_path):
    table = shared("data/timvx") / "resnet50/resnet50.graph.json"
    assert "resnet50.export.data" in multi(table, status=1)
    multi(table, "--random-weights", "--executors", 1, "--save", tmp_path)
    assert np.load(tmp_path / "0.npy").sum() == pytest.approx(1)
