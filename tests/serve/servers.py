"""Runs ingot-serve on a free port of the loopback interface."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess

import numpy as np

from support.programs import DEVICE, INGOT
from support.small_models import node, write_model


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(self.wait_for("serving on").rpartition(":")[2])
        self.address = f"127.0.0.1:{self.port}"

    def wait_for(self, words):
        lines = []
        for line in self.process.stderr:
            if words in line:
                return line
            lines.append(line)
        raise AssertionError("".join(lines))

    def ask(self, path, body=None, headers=None, method=None):
        """The status, and the body: parsed, if it is JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            answer = connection.getresponse()
            parse = json.loads if answer.getheader("Content-Type") == "application/json" else bytes.decode
            return answer.status, parse(answer.read())

    def predict(self, **inputs):
        return self.ask("/predict", {"inputs": inputs})

    def connect(self, first_bytes=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(first_bytes)
        return connection

    def statistics(self):
        return self.ask("/v2/models/stats")[1]["model_stats"][0]


@contextlib.contextmanager
def serving(*arguments):
    """A sanitizer's finding shows in the exit status."""
    command = [INGOT.with_name("ingot-serve"), *map(str, arguments), "--port", "0", "--device", DEVICE]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
            process.send_signal(signal.SIGTERM)
            complaints = process.communicate(timeout=60)[1]
            assert process.returncode == 0, complaints
        finally:
            process.kill()


def write_scaler(path, factor=2, batch="batch"):
    """y = factor * x, for rows of two."""
    return write_model(path, [node("Mul", ["x", "f"], ["y"])], {"x": [batch, 2]}, ["y"], {"f": np.float32(factor)})
