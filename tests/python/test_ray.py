"""Both jobs on a private cluster of two nodes, on the loopback interface. Slow, so it needs INGOT_TEST_RAY=1."""

import contextlib
import functools
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ingot
from ingot._ray.cluster import private_environment

pytestmark = pytest.mark.skipif(not os.environ.get("INGOT_TEST_RAY"), reason="needs INGOT_TEST_RAY=1 and the ray extra")


@pytest.fixture(scope="module")
def cluster():
    with private_environment():
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 100 << 20}
        started = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        started.add_node(**node)
        yield started
        started.shutdown()


@pytest.fixture(scope="module")
def job(make_classifier, tmp_path_factory):
    """The model's path, the folder, and each picture's result in a single process."""
    folder = tmp_path_factory.mktemp("pictures é")
    model = ingot.Context(ingot.Engine(make_classifier()))
    model.save(folder / "model.ingot")
    random = np.random.default_rng(4)
    want = {}
    for i in range(200):
        path = str(folder / f"#{i:03} 100%.ppm")
        ingot.write_picture(path, random.integers(0, 256, (9, 9, 3), np.uint8))
        want[path] = model.run({"x": ingot.preprocess([ingot.read_picture(path)], model.inputs[0], scale=1 / 255)})["y"]
    return folder / "model.ingot", folder, want


@contextlib.contextmanager
def command(name, *arguments):
    script = f"import sys, ingot._ray; sys.exit(ingot._ray.{name}_command())"
    with subprocess.Popen([sys.executable, "-c", script, *map(str, arguments), "--scale", "1/255"]) as process:
        try:
            yield process
        finally:
            process.terminate()


def eventually(find, process):
    deadline = time.monotonic() + 180
    while not (found := find()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def check_lines(path, want):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert [row["path"] for row in rows] == list(want)
    for row in rows:
        assert_allclose(row["outputs"]["y"], want[row["path"]], atol=1e-5)


def test_batch_job_on_its_own_ray_reports_a_bad_picture_through_a_link(job, tmp_path):
    model, _, want = job
    (tmp_path / "bad.png").write_text("not a picture")
    (tmp_path / "good.ppm").symlink_to(next(iter(want)))
    (tmp_path / "link.jsonl").symlink_to("out.jsonl")
    with command("batch", model, tmp_path, "-o", tmp_path / "link.jsonl", "--top", 1) as process:
        assert process.wait(180) == 1
    bad, good = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert "bad.png" in bad["error"]
    assert good["top"][0]["class"] == next(iter(want.values())).argmax()


def test_batch_job_never_writes_over_its_model(job, tmp_path):
    model, _, want = job
    before = Path(model).read_bytes()
    (tmp_path / "good.ppm").symlink_to(next(iter(want)))
    with command("batch", model, tmp_path, "-o", model) as process:
        assert process.wait(60) == 1
    assert Path(model).read_bytes() == before


def test_batch_job_survives_a_killed_worker(cluster, job, tmp_path):
    import psutil  # Ray brings it

    model, _, want = job
    # Slow enough to be caught midway: links to one large picture, among the small ones.
    large = tmp_path / "large.ppm"
    ingot.write_picture(large, np.zeros((2500, 2500, 3), np.uint8))
    folder = tmp_path / "pictures"
    folder.mkdir()
    expected = {}
    for i, (path, result) in enumerate(want.items()):
        for suffix, source, value in [("a", path, result), ("b", large, np.zeros((1, 10)))]:
            (folder / f"{i:03}{suffix}.ppm").symlink_to(source)
            expected[str(folder / f"{i:03}{suffix}.ppm")] = value

    def workers_of_each_node():
        raylets = [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in cluster.list_all_nodes()]
        with contextlib.suppress(psutil.Error):
            found = [
                [each for each in one.children() if "PictureWorker" in " ".join(each.cmdline())] for one in raylets
            ]
            return all(found) and found
        return None

    output = tmp_path / "out.jsonl"
    with command("batch", model, folder, "-o", output, "--workers", 2, "--address", cluster.address) as process:
        eventually(lambda: any(path.stat().st_size for path in tmp_path.glob("out.jsonl.*")), process)
        eventually(workers_of_each_node, process)[1][0].kill()
        assert len(next(tmp_path.glob("out.jsonl.*")).read_text().splitlines()) < len(expected) / 2
        assert process.wait(300) == 0
    check_lines(output, expected)


@pytest.fixture(scope="module")
def port():
    """One for all tests, since Ray Serve keeps the port that it was first started with."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ask(port, method, route, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, route, body)
        response = connection.getresponse()
        return response.status, response.read()


def is_healthy(port):
    with contextlib.suppress(OSError):
        return ask(port, "GET", "/health")[0] == 200
    return False


def test_service(cluster, job, port):
    model, _, want = job
    request = functools.partial(ask, port)
    arguments = ["--replicas", 2, "--port", port, "--max-request-bytes", 20000, "--address", cluster.address]
    with command("serve", model, *arguments) as process:
        eventually(lambda: is_healthy(port), process)
        for method, route, body, status, cause in [
            ("POST", "/predict", b"", 400, "empty"),
            ("POST", "/predict", b"P6 9 9 255 short", 400, "cut short"),
            ("POST", "/predict", b'{"inputs": ', 400, "not valid JSON"),
            ("POST", "/predict", b"[" * 10000, 400, "not valid JSON"),
            ("POST", "/predict", b'{"inputs": {"x": [[1, 2]]}}', 400, "has shape"),
            ("POST", "/predict", b"0" * 20001, 413, "20000 bytes"),
            ("POST", "/predict", iter([b"0" * 20001]), 413, "20000 bytes"),
            ("GET", "/predict", None, 405, "POST"),
            ("GET", "/other", None, 404, "/health"),
        ]:
            got, answer = request(method, route, body)
            assert (got, cause in json.loads(answer)["error"]) == (status, True), answer

        with ThreadPoolExecutor(16) as pool:
            answers = pool.map(lambda path: request("POST", "/predict", Path(path).read_bytes()), want)
            for (status, answer), result in zip(answers, want.values(), strict=True):
                assert status == 200
                assert_allclose(json.loads(answer)["outputs"]["y"], result, atol=1e-5)
        zeros = json.dumps({"inputs": {"x": np.zeros((2, 3, 16, 16)).tolist()}})
        assert json.loads(request("POST", "/predict", zeros)[1]) == {"outputs": {"y": [[0] * 10] * 2}}
        assert json.loads(request("GET", "/v2/models/model")[1])["inputs"][0]["name"] == "x"
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0


def test_a_service_interrupted_before_all_replicas_start_leaves_the_cluster(cluster, job, port):
    # The cluster has two cores, so the third replica never starts.
    with command("serve", job[0], "--replicas", 3, "--port", port, "--address", cluster.address) as process:
        eventually(lambda: is_healthy(port), process)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    assert ask(port, "GET", "/health")[0] == 404
