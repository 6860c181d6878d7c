"""KServe's v2 protocol, as Triton's own client speaks it, and /predict."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from servers import serving, write_scaler
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support.programs import execute
from support.small_models import DIGITS, LABELS, LENET, node, write_identity, write_model

TYPES = ["float16", "float32", "float64", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    casts = [node("Cast", ["x"], ["half"], to=16), node("Cast", ["half"], ["y"], to=1)]
    models = [
        write_scaler(folder / "twice.onnx"),
        write_scaler(folder / 'a "b" ü.onnx', 3),
        write_model(folder / "bf16.onnx", casts, {"x": [2]}, ["half", "y"]),
        *(write_identity(folder / f"{dtype}.onnx", ["batch", 3], dtype) for dtype in TYPES),
    ]
    with serving(*models, "--threads", 1) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def infer(client, model, array, binary=True, name="x", **options):
    given = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
    return client.infer(model, [given], outputs=[triton.InferRequestedOutput("y", binary)], **options)


def test_health_and_descriptions(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("twice", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("twice", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("twice")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]
    config = client.get_model_config("twice")
    assert (config["max_batch_size"], config["output"]) == (16, [{"name": "y", "data_type": "TYPE_FP32", "dims": [2]}])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_comes_back_whole(client, dtype, binary):
    span = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype.replace("bool", "uint8"))
    array = np.array([[span.min, span.max, 1], [0, 0.1, 7]], object).astype(dtype)
    result = infer(client, dtype, array, binary, request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("y"), array, strict=True)
    assert result.get_response()["id"] == "mine"


def test_all_outputs_unless_some_are_named(client):
    result = client.infer("bf16", [triton.InferInput("x", [2], "FP32").set_data_from_numpy(np.float32([1.5, 257]))])
    assert [output["datatype"] for output in result.get_response()["outputs"]] == ["BF16", "FP32"]
    assert result.as_numpy("half").tolist() == result.as_numpy("y").tolist() == [1.5, 256]


def test_counts_and_a_name_that_stays_text(server, client):
    name = 'a "b" ü'
    assert infer(client, name, np.ones((3, 2), np.float32)).as_numpy("y").tolist() == [[3, 3]] * 3
    (counts,) = client.get_inference_statistics(name)["model_stats"]
    assert (counts["inference_count"], counts["inference_stats"]["success"]["count"]) == (3, 1)
    lines = [line for line in server.ask("/metrics")[1].splitlines() if r'model="a \"b\" ü"' in line]
    assert [line.split()[-1] for line in lines if "success" in line or "+Inf" in line] == ["1", "1"]


@pytest.mark.parametrize(
    ("model", "array", "name", "status", "cause"),
    [
        ("absent", np.ones((1, 2), np.float32), "x", "404", "no such model"),
        ("twice", np.ones((1, 2), np.float32), "z", "400", "no input called 'z'"),
        ("twice", np.ones((1, 3), np.float32), "x", "400", r"\[1, 3\] is given"),
        ("twice", np.ones((1, 2), np.int32), "x", "400", "INT32 is given"),
    ],
)
def test_the_client_gets_the_cause(client, model, array, name, status, cause):
    with pytest.raises(InferenceServerException, match=cause) as caught:
        infer(client, model, array, name=name)
    assert caught.value.status() == status


@pytest.mark.parametrize(
    ("size", "data", "length", "cause"),
    [(8, 7, None, "cut short"), (8, 9, None, "no input"), (4, 4, None, "takes 8"), (8, 8, 1 << 40, "within the body")],
)
def test_binary_data_of_another_length(server, size, data, length, cause):
    entry = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [entry]}).encode()
    headers = {"Inference-Header-Content-Length": length or len(head)}
    status, answer = server.ask("/v2/models/twice/infer", head + bytes(data), headers)
    assert status == 400 and cause in answer["error"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000 + "]" * 100_000, "must be an object"),
        ({"inputs": {}}, "'x' is not given"),
        ({"inputs": {"x": [[1, 2, 3]], "more": [2]}}, "no input called 'more'"),
        ({"inputs": {"x": [[1, 2, 3], [4]]}}, "not a rectangular"),
        ({"inputs": {"x": [[1, 2, "3"]]}}, "only numbers"),
        ({"inputs": {"x": [[1, 2, 128]]}}, "int8 cannot hold"),
        ({"inputs": {"x": [[1, 2, 1.5]]}}, "int8 cannot hold"),
    ],
    ids=range(8),
)
def test_malformed_lists(server, body, cause):
    status, answer = server.ask("/v2/models/int8/predict", body)
    assert status == 400 and cause in answer["error"]


def test_nested_lists_with_null_for_overflow(server):
    assert server.predict(x=[[0.1, 3e38]]) == (200, {"outputs": {"y": [[0.2, None]]}})
    assert server.ask("/health") == (200, {"status": "ok"})
    assert [server.ask(path)[0] for path in ("/predict", "/other")] == [405, 404]


def test_a_picture_gets_what_the_command_prints():
    flags, picture = ["--top", 2, "--labels", LABELS], DIGITS / "7.png"
    printed = json.loads(execute("ingot", "run", LENET, "-i", picture, "--json", *flags).stdout)
    with serving(LENET, *flags) as server:
        status, answer = server.ask("/predict", picture.read_bytes())
        assert status == 200 and answer["top"] == [pytest.approx(each, abs=1e-5) for each in printed["top"]]
        assert answer["top"][0]["class"] == 7
        assert server.ask("/predict", picture.read_bytes()[:60])[0] == 400
