"""Work in a process of its own, so that several prepare at once and a hang or a crash costs only one result."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any


def serve(
    pipe: Connection, module: str, function: str, arguments: tuple[Any, ...], environment: dict[str, str]
) -> None:
    os.environ.update(environment)
    try:
        made = getattr(importlib.import_module(module), function)(*arguments)
        pipe.send((True, None))
        while made is not None:
            method, arguments = pipe.recv()
            pipe.send((True, getattr(made, method)(*arguments)))
    except EOFError:
        return
    except Exception as error:
        traceback.print_exc()
        pipe.send((False, f"{type(error).__name__}: {error}"))


class Worker:
    """Starts `module.function(*arguments)`, and then takes calls to the methods of its result.

    A failure or a timeout is a RuntimeError.
    """

    def __init__(self, module: str, function: str, *arguments: Any, environment: dict[str, str] | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._started = time.monotonic()
        self._process = context.Process(
            target=serve, args=(far_end, module, function, arguments, environment or {}), daemon=True
        )
        self._process.start()
        far_end.close()

    def wait_until_ready(self, timeout: float) -> None:
        """`timeout` counts from the worker's start."""
        self._answer(max(self._started + timeout - time.monotonic(), 0))

    def call(self, timeout: float, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send((method, arguments))
        except OSError as error:
            raise RuntimeError("its process has ended") from error
        return self._answer(timeout)

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _answer(self, timeout: float) -> Any:
        try:
            succeeded, value = self._pipe.recv() if self._pipe.poll(timeout) else (False, "timed out")
        except (EOFError, OSError):
            succeeded, value = False, "its process has ended"
        if not succeeded:
            self.close()
            raise RuntimeError(value)
        return value
