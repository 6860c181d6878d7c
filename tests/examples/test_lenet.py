import json
import struct

import numpy as np
import pytest

from support import plain_layers as plain
from support.model_files import write_picture
from support.plain_layers import seeded
from support.programs import application, assert_close, assert_keeps_its_inputs, execute, shared


def tables(text):
    """For each picture, its rows of class, probability, logit and label."""
    found = {}
    for line in text.splitlines()[:-1]:
        if not line.startswith(" "):
            rows = found[line] = []
        elif "class" not in line:
            rows.append(line.split(maxsplit=3))
    return found


def logits(rows):
    return np.array([float(row[2]) for row in sorted(rows)])


@pytest.fixture
def network(tmp_path):
    """Writes seeded weights and two digits, and returns the logits."""
    shapes = [(20, 1, 5, 5), (20,), (50, 20, 5, 5), (50,), (500, 800), (500,), (10, 500), (10,)]
    w = [seeded(*shape) / 20 for shape in shapes]
    parts = [*w[:4], np.array([0, -1], np.int64), *w[4:]]
    (tmp_path / "lenet.bin").write_bytes(b"".join(part.tobytes() for part in parts))
    digits = np.uint8(255 * np.abs(seeded(2, 1, 28, 28)))
    (tmp_path / "my digits").mkdir()
    write_picture(tmp_path / "my digits/a.pgm", digits[0, 0])
    (tmp_path / "my digits/b-ubyte").write_bytes(struct.pack(">4i", 2051, 1, 28, 28) + digits[1].tobytes())
    x = np.float32(digits)
    for kernel, bias in (w[0:2], w[2:4]):
        x = plain.pool(plain.conv(x, kernel) + bias[:, None, None], np.nanmax, (2, 2), (2, 2))
    return np.maximum(x.reshape(2, -1) @ w[4].T + w[5], 0) @ w[6].T + w[7]


def test_folder_labels_and_saved_engine(tmp_path, network):
    (tmp_path / "my digits/notes.txt").write_text("not a picture")
    (tmp_path / "lenet.labels").write_text("".join(f"número {i}\r\n" for i in range(10)), encoding="utf-16")
    done = application("lenet", "-m", "lenet.bin", "-i", "my digits", "--save-engine", "l.ingot", cwd=tmp_path)
    assert "warning: skipping my digits/notes.txt" in done.stderr
    assert "Inference time" in done.stdout
    results = list(tables(done.stdout).values())
    assert_close(np.array([logits(rows) for rows in results]), network, 1e-4)
    assert results[0][0][3] == f"número {network[0].argmax()}"

    done = application("lenet", "--load-engine", "l.ingot", "-i", "my digits/b-ubyte", "-nt", 3, cwd=tmp_path)
    assert [int(row[0]) for row in tables(done.stdout)["my digits/b-ubyte"]] == np.argsort(-network[1])[:3].tolist()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 5e-3), ("int8", 5e-2)])
def test_lower_precision(tmp_path, network, precision, tolerance):
    done = application("lenet", "-m", "lenet.bin", "-i", "my digits", "--precision", precision, cwd=tmp_path)
    assert_close(np.array([logits(rows) for rows in tables(done.stdout).values()]), network, tolerance)


def test_mistakes(tmp_path, network):
    def message(*arguments, status):
        return application("lenet", *arguments, status=status, cwd=tmp_path).stderr

    assert "11" in message("-m", "lenet.bin", "-i", "my digits", "-nt", 11, status=2)
    assert "no picture that can be read" in message("-m", "lenet.bin", "-i", "lenet.bin", status=1)
    assert "the file has only" in message("-m", "my digits/a.pgm", "-i", "my digits", status=1)
    for name in ("lenet.bin", "my digits/b-ubyte"):
        assert_keeps_its_inputs(tmp_path, "ingot-lenet", "-m", "lenet.bin", "-i", "my digits", "--save-engine", name)


@pytest.mark.parametrize("name", ["lenet", "movielens", "ssd", "efficientad"])
def test_every_application_explains_itself(name):
    assert "Files:" in execute(f"ingot-{name}", status=2).stderr
    assert execute(f"ingot-{name}", "--useDLACore=0", status=2).stderr.count("\n") == 1
    assert "DLA" not in execute(f"ingot-{name}", "--useDLACore=-1", "--device", "abacus", status=2).stderr


def test_trained_weights():
    folder = shared("data/lenet")
    expected = {entry["input"]: entry["images"] for entry in json.loads((folder / "expected.json").read_text())}
    results = tables(application("lenet", "-m", folder / "lenet.bin", "-i", ".", cwd=folder / "digits").stdout)
    assert len(results) == 18
    for path, rows in results.items():
        want = expected["pixel" if path.endswith(".pgm") else "255-pixel"][path[2:].replace("-ubyte", ".pgm")]
        assert int(rows[0][0]) == want["top1"]
        assert_close(logits(rows), want["logits"])
