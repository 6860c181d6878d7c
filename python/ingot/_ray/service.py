"""The native server's routes on Ray Serve: each replica runs one on loopback, and passes requests to it."""

import asyncio
import ctypes
import http.client
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot
from ingot.__main__ import PROGRAMS

from .predictor import Settings

_APPLICATION = "ingot"
_PASSED_HEADERS = (
    "authorization",
    "content-encoding",
    "content-type",
    "inference-header-content-length",
    "allow",
    "www-authenticate",
)
_PR_SET_PDEATHSIG = 1


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() in _PASSED_HEADERS}


class Replica:
    def __init__(
        self, files: "ray.ObjectRef[dict[str, bytes]]", arguments: Sequence[str], max_request_bytes: int
    ) -> None:
        self._max_request_bytes = max_request_bytes
        self._port = 0
        started = threading.Event()
        self._messages: list[str] = []
        with tempfile.TemporaryDirectory() as folder:
            for name, contents in ray.get(files).items():
                Path(folder, name).write_bytes(contents)
            self._watcher = threading.Thread(target=self._run_server, args=(arguments, folder, started), daemon=True)
            self._watcher.start()
            started.wait()
        self.check_health()

    def _run_server(self, arguments: Sequence[str], folder: str, started: threading.Event) -> None:
        """The server ends with the thread that started it, however the replica dies."""
        prctl = ctypes.CDLL(None).prctl
        try:
            with subprocess.Popen(
                [PROGRAMS / "ingot-serve", *arguments, "--host", "127.0.0.1", "--port", "0"],
                cwd=folder,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            ) as server:
                for line in server.stderr or ():
                    self._messages = [*self._messages[-9:], line]
                    if line.startswith("ingot: serving on "):
                        self._port = int(line.rpartition(":")[2])
                        started.set()
        finally:
            self._port = 0
            started.set()

    def check_health(self) -> None:
        if not self._port:
            raise RuntimeError(f"ingot-serve has ended: {''.join(self._messages)}")

    async def __call__(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_request_bytes:
                return JSONResponse({"error": f"the request is past the limit of {self._max_request_bytes} bytes"}, 413)
        return await asyncio.to_thread(self._pass_on, request, body)

    def _pass_on(self, request: Request, body: bytearray) -> Response:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(
                request.method, request.scope["raw_path"].decode("ascii"), body or None, _passed(request.headers)
            )
            answer = connection.getresponse()
            return Response(answer.read(), answer.status, _passed(dict(answer.getheaders())))


def serve_until_interrupted(
    files: dict[str, bytes],
    arguments: Sequence[str],
    settings: Settings,
    replicas: int,
    host: str,
    port: int,
    max_request_bytes: int,
) -> None:
    """`arguments` are the native server's, and name `files`."""
    deployment = serve.deployment(
        Replica,
        num_replicas=replicas,
        max_ongoing_requests=2 * settings.batch_size,  # one batch gathers while another runs
        max_queued_requests=64 * settings.batch_size,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": settings.gpus},
        logging_config={"enable_access_log": False},
    )
    # The files travel through the object store, since a deployment's arguments are kept with its configuration.
    stored = ray.put(files)
    try:
        serve.start(http_options={"host": host, "port": port})
        try:
            # The first replica answers long before this returns, so an interrupt may well come inside it.
            serve.run(deployment.bind(stored, arguments, max_request_bytes), name=_APPLICATION)
            print(f"Serving on http://{host}:{port}", file=sys.stderr, flush=True)
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            pass
        finally:
            serve.delete(_APPLICATION)
    except (RuntimeError, ray.exceptions.RayError) as error:
        raise ingot.Error(f"cannot serve on {host}:{port}: {error}", "io") from error
