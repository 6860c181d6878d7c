"""A model over HTTP through Ray Serve."""

import asyncio
import json
import sys
import time

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import ingot

from . import loopback
from .predictor import Predictor, Result, Sample, Settings

_APPLICATION = "ingot"
_METHODS = {"/health": "GET", "/predict": "POST"}
_MOST_PIXELS = 1 << 26  # a small request can describe a huge picture
_STATUS_OF_CODE = {"invalid_argument": 400, "invalid_model": 400, "io": 400, "unsupported": 415, "limit_exceeded": 413}


class ModelService:
    def __init__(self, engine: "ray.ObjectRef[ingot.Engine]", settings: Settings, max_request_bytes: int) -> None:
        self._is_on_loopback = loopback.is_loopback(ray.util.get_node_ip_address())
        if self._is_on_loopback:
            loopback.patch_replica()
        limits = ingot.limits()
        limits.picture_pixels = _MOST_PIXELS
        ingot.set_limits(limits)
        self._predictor = Predictor(ray.get(engine), settings)
        self._max_request_bytes = max_request_bytes
        self._predict.set_max_batch_size(settings.batch_size)

    def check_health(self) -> None:
        """Serve calls this once the replica's port is open, and sends it no request unless it passes."""
        if self._is_on_loopback:
            loopback.check_own_ports()

    async def __call__(self, request: Request) -> JSONResponse:
        method = _METHODS.get(request.url.path)
        if method is None:
            return JSONResponse({"error": "the routes are GET /health and POST /predict"}, 404)
        if request.method != method:
            return JSONResponse({"error": f"this route takes {method}"}, 405, {"Allow": method})
        if method == "GET":
            return JSONResponse({"status": "ok"})
        try:
            result = await self._predict(await asyncio.to_thread(self._parse, await self._read(request)))
        except ingot.Error as error:
            result = error
        if isinstance(result, ingot.Error):
            return JSONResponse({"error": str(result)}, _STATUS_OF_CODE.get(result.code, 500))
        return JSONResponse(result)

    async def _read(self, request: Request) -> bytes:
        too_large = ingot.Error(f"the request is past the limit of {self._max_request_bytes} bytes", "limit_exceeded")
        if int(request.headers.get("content-length", 0)) > self._max_request_bytes:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_request_bytes:
                raise too_large
        return bytes(body)

    def _parse(self, body: bytes) -> Sample:
        """Goes by the body, because clients such as curl send a content type that means nothing."""
        if not body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"[")):
            return self._predictor.sample_from_picture(ingot.decode_picture(body))
        try:
            message = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ingot.Error(f"the request is not valid JSON: {error}") from error
        return self._predictor.sample_from_json(message.get("inputs") if isinstance(message, dict) else None)

    @serve.batch(batch_wait_timeout_s=0.002)
    async def _predict(self, samples: list[Sample]) -> list[Result | ingot.Error]:
        return await asyncio.to_thread(self._predictor.predict, samples)


def serve_until_interrupted(
    engine: ingot.Engine, settings: Settings, replicas: int, host: str, port: int, max_request_bytes: int
) -> None:
    if loopback.is_loopback(ray.util.get_node_ip_address()):
        loopback.patch_replica()  # This process is no replica, but can tell at once if the patch has lost its target.
    deployment = serve.deployment(
        ModelService,
        num_replicas=replicas,
        max_ongoing_requests=2 * settings.batch_size,  # one batch gathers while another runs
        max_queued_requests=64 * settings.batch_size,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": settings.gpus},
        logging_config={"enable_access_log": False},
    )
    # The engine travels through the object store, since a deployment's arguments are kept with its configuration.
    stored = ray.put(engine)
    try:
        serve.start(http_options={"host": host, "port": port})
        try:
            # The first replica answers long before this returns, so an interrupt may well come inside it.
            serve.run(deployment.bind(stored, settings, max_request_bytes), name=_APPLICATION)
            if loopback.is_loopback(ray.util.get_node_ip_address()):
                loopback.check_own_ports(public_port=port)
            print(f"Serving on http://{host}:{port}", file=sys.stderr, flush=True)
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            pass
        finally:
            serve.delete(_APPLICATION)
    except (RuntimeError, ray.exceptions.RayError) as error:
        raise ingot.Error(f"cannot serve on {host}:{port}: {error}", "io") from error
