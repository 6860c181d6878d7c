"""Batches, limits, signals and the token."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import serving, write_scaler

from support.programs import execute
from support.small_models import node, write_model

UPLOAD = b"POST /predict HTTP/1.1\r\nContent-Length: 1000\r\n\r\n{"
UNTIL_FULL = ["--batch-delay", 10_000]


@pytest.fixture
def model(tmp_path):
    return write_scaler(tmp_path / "m.onnx")


def together(server, name, samples):
    with ThreadPoolExecutor(len(samples)) as pool:
        return list(pool.map(lambda sample: server.predict(**{name: sample}), samples))


def wait_until_queued(server, count):
    deadline = time.monotonic() + 9
    while f'queued_requests{{model="m"}} {count}\n' not in server.ask("/metrics")[1]:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("batch", ["batch", 4])
def test_independent_samples_share_a_run(tmp_path, batch):
    with serving(write_scaler(tmp_path / "m.onnx", batch=batch), "--batch-size", 4, *UNTIL_FULL) as server:
        answers = together(server, "x", [[[i, 1]] for i in range(4)])
        assert answers == [(200, {"outputs": {"y": [[2 * i, 2]]}}) for i in range(4)]
        assert server.statistics()["execution_count"] == 1


def test_no_sample_changes_anothers_answer(tmp_path):
    nodes = [node("ReduceMax", ["x"], ["top"]), node("Div", ["x", "top"], ["y"])]
    with serving(write_model(tmp_path / "m.onnx", nodes, {"x": ["batch", 2]}, ["y"]), "--batch-delay", 100) as server:
        answers = together(server, "x", [[[1, 2]], [[1, 4]]])
        assert [answer["outputs"]["y"] for _, answer in answers] == [[[0.5, 1]], [[0.25, 1]]]


def test_a_bad_sample_spoils_no_other(tmp_path):
    inputs, table = {"i": (np.int64, ["batch"])}, {"t": np.float32([5, 6, 7])}
    model = write_model(tmp_path / "m.onnx", [node("Gather", ["t", "i"], ["y"])], inputs, ["y"], table)
    with serving(model, "--batch-size", 3, *UNTIL_FULL) as server:
        first, (status, bad), last = together(server, "i", [[0], [99], [2]])
        assert (first[1], last[1]) == ({"outputs": {"y": [5]}}, {"outputs": {"y": [7]}})
        assert status == 400 and "out of range" in bad["error"]


def test_a_full_queue_refuses_and_sigterm_answers_what_it_holds(model):
    with serving(model, "--max-queue", 2, "--batch-delay", 2000) as server, ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(server.predict, x=[[i, 0]]) for i in range(2)]
        wait_until_queued(server, 2)
        assert server.predict(x=[[1, 1]])[0] == 503
        server.process.send_signal(signal.SIGTERM)
        assert [each.result() for each in waiting] == [(200, {"outputs": {"y": [[2 * i, 0]]}}) for i in range(2)]


def test_sighup_takes_a_good_file_and_leaves_a_bad_one(model):
    with serving(model) as server:
        write_scaler(model, 5)
        server.process.send_signal(signal.SIGHUP)
        server.wait_for("reloaded m")
        model.write_bytes(model.read_bytes()[:-9])
        server.process.send_signal(signal.SIGHUP)
        server.wait_for("m stays as it was")
        assert server.predict(x=[[1, 2]])[1] == {"outputs": {"y": [[5, 10]]}}


def test_each_gets_its_own_answer_among_reloads_and_broken_requests(model):
    def client(seed):
        draw = random.Random(seed)
        for number in range(60):
            assert server.predict(x=[[seed, number]]) == (200, {"outputs": {"y": [[2 * seed, 2 * number]]}})
            whole = b'POST /predict HTTP/1.1\r\nContent-Length: 24\r\n\r\n{"inputs":{"x":[[1,2]]}}'
            server.connect(draw.choice([whole, whole[: draw.randrange(len(whole))], draw.randbytes(40)])).close()
            if number % 20 == 0:
                os.utime(model)
                server.process.send_signal(signal.SIGHUP)

    with serving(model, "--replicas", 2) as server, ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))


def test_sizes_past_the_limits(model):
    with serving(model, "--max-request-bytes", 100) as server:
        assert server.ask("/predict", bytes(101))[0] == 413
        assert server.ask("/predict", iter([bytes(60)] * 2))[0] == 413
        assert server.ask("/health", headers={"Padding": "x" * 20_000})[0] == 431
        assert server.ask("/predict", b"{}", {"Content-Encoding": "gzip"})[0] == 415
    with serving(model, "--max-buffered-bytes", 100) as server:
        assert server.ask("/predict", bytes(101))[0] == 503
        assert server.predict(x=[[1, 2]])[0] == 200


def test_stalled_uploads_hold_up_no_one_and_are_closed(model):
    with serving(model, "--timeout", 1) as server:
        stalled = [server.connect(UPLOAD) for _ in range(200)]
        assert server.predict(x=[[1, 2]])[0] == 200
        for connection in stalled:
            with connection:
                assert connection.recv(1) == b""


def test_a_connection_past_the_limit(model):
    with serving(model, "--max-connections", 1) as server, server.connect(b"GET /health HTTP/1.1\r\n\r\n") as first:
        assert first.recv(12) == b"HTTP/1.1 200"
        assert server.ask("/health")[0] == 503


def test_only_health_needs_no_token(model):
    model.with_name("token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    with serving(model, "--token-file", model.with_name("token")) as server:
        assert [server.ask(path)[0] for path in ("/health", "/metrics", "/v2/models/m", "/other")] == [200] + [401] * 3
        assert server.predict(x=[[1, 2]])[0] == 401
        tokens = ["Bearer secret", "Bearer secreT", "Bearer secrets", "Bearer "]
        assert [server.ask("/v2", headers={"Authorization": token})[0] for token in tokens] == [200, 401, 401, 401]


def test_what_stops_it_from_starting(model):
    empty = model.with_name("token")
    empty.write_text("\n")
    assert "must hold the token" in execute("ingot-serve", model, "--token-file", empty, "--port", 0, status=1).stderr
    assert "same name" in execute("ingot-serve", model, model, "--port", 0, status=1).stderr
    with serving(model) as server:
        assert "in use" in execute("ingot-serve", model, "--port", server.port, status=1).stderr
