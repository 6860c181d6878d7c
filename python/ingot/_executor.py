"""Executors, whose jobs are standard futures."""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from . import _core
from ._context import Arrays, Shapes, as_dict
from ._error import Error

# An executor's thread calls into Python, so it must be joined before the interpreter ends. That thread may be the one
# to drop the last reference, and it cannot join itself. So every executor stays listed until another thread has.
_unjoined: dict[_core.Executor, weakref.ref["Executor"]] = {}
_unended: set["Job"] = set()
_exiting = threading.Event()


def _join_dropped() -> None:
    for native, owner in _unjoined.copy().items():
        if owner() is None:
            native.shutdown()
            _unjoined.pop(native, None)


def _close(native: _core.Executor, error_type: type | None) -> None:
    if error_type is KeyboardInterrupt:
        native.abort()
    else:
        native.shutdown()


def _join_all() -> None:
    report = threading.excepthook

    def report_unless_cancelled(failure: threading.ExceptHookArgs) -> None:
        """A daemon thread that is still printing as the interpreter ends makes it abort."""
        if not (isinstance(failure.exc_value, Error) and failure.exc_value.code == "cancelled"):
            report(failure)

    threading.excepthook = report_unless_cancelled
    _exiting.set()
    for native in _unjoined.copy():
        _close(native, getattr(sys, "last_type", None))
        _unjoined.pop(native, None)


def _end_inherited_jobs() -> None:
    """Their callbacks and their waiting threads are the parent's, so each future starts afresh."""
    for job in _unended.copy():
        if hasattr(job, "_native"):
            Future.__init__(job)
            job._end(job._native)
    _unended.clear()


atexit.register(_join_all)
os.register_at_fork(after_in_child=_end_inherited_jobs)


class Job(Future[dict[str, Any]]):
    """What `Executable.submit` returns. Its result is the outputs by name; callbacks run on the executor's thread."""

    _native: _core.Job

    def __init__(self, executor: "Executor") -> None:
        super().__init__()
        self._executor: Executor | None = executor  # kept running until the job ends
        self._cancelling = False

    def cancel(self) -> bool:
        """Returns False if the job has already started."""
        self._cancelling = True
        self._native.cancel()
        self._cancelling = False
        return self.cancelled()

    def _end(self, native: _core.Job) -> None:
        try:
            self.set_result(native.outputs())
        except Error as error:
            if self._cancelling and error.code == "cancelled":
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_exception(error)
        except Exception as error:  # such as MemoryError; the job must end all the same
            self.set_exception(error)
        _unended.discard(self)
        self._executor = None


class Executable:
    """An engine that is prepared for one executor. `Executor.prepare` makes it."""

    def __init__(self, executor: "Executor", native: _core.Executable, engine: _core.Engine) -> None:
        self._executor = executor
        self._native = native
        self.engine = engine

    def submit(
        self,
        inputs: Arrays,
        out: Arrays | None = None,
        *,
        staged: bool = False,
        before: Job | None = None,
        after: Job | None = None,
        wait_for: Iterable[Job] = (),
    ) -> Job:
        """Queues a job on arrays in host memory. They are not copied, so leave them alone until it is done.

        A `staged` job is held back until `Executor.trigger`. `before` or `after` places it beside another job of this
        executor instead of last. It starts only once the jobs in `wait_for`, of any executor, have succeeded.
        """
        job = Job(self._executor)
        _unended.add(job)
        try:
            job._native = self._native.add_job(
                as_dict(inputs),
                as_dict({} if out is None else out),
                staged,
                None if before is None else before._native,
                None if after is None else after._native,
                [other._native for other in wait_for],
                job._end,
            )
        except BaseException:
            _unended.discard(job)
            raise
        return job


class Executor:
    """Runs jobs one at a time, in order, on a thread of its own. Leaving a `with` block waits for them."""

    def __init__(
        self,
        device: str = "cpu",
        cores: int = 0,
        *,
        cpus: Sequence[int] = (),
        queue_limit: int = 1024,
        wait_when_full: bool = False,
    ) -> None:
        """An executor that shares the device with everything else, unless it is pinned to `cpus`."""
        self._adopt(_core.Executor(_core.ExecutorOptions(device, cores, cpus, queue_limit, wait_when_full)))

    @classmethod
    def partition(
        cls, count: int, device: str = "cpu", cores: int = 0, *, queue_limit: int = 1024, wait_when_full: bool = False
    ) -> list["Executor"]:
        """Divides a device: each executor gets pinned CPU cores, or a group of GPU multiprocessors."""
        options = _core.ExecutorOptions(device, cores, (), queue_limit, wait_when_full)
        return [cls.__new__(cls)._adopt(native) for native in _core.Executor.partition(count, options)]

    def _adopt(self, native: _core.Executor) -> "Executor":
        _join_dropped()
        _unjoined[native] = weakref.ref(self, lambda _: native.shutdown())
        if _exiting.is_set() and threading.current_thread().daemon:
            native.shutdown()
        self._native = native
        self.device: str = native.device
        self.cores: int = native.cores
        self.cpus: list[int] = native.cpus
        return self

    def prepare(
        self,
        engine: _core.Engine,
        precision: str | None = None,
        *,
        shapes: Shapes | None = None,
        allow_fallback: bool = True,
        memory_limit: int = 0,
        tune: bool = False,
    ) -> Executable:
        """Readies `engine`, and plans for `shapes`; a job of any other shape is planned when it first runs."""
        options = _core.ContextOptions(self.device, precision, 0, allow_fallback, memory_limit, tune)
        return Executable(self, self._native.prepare(engine, options, dict(shapes or {})), engine)

    def trigger(self) -> None:
        """Releases every staged job."""
        self._native.trigger()

    def wait(self) -> None:
        """Waits until no job is running or ready to. Staged jobs do not count."""
        self._native.wait()

    def shutdown(self) -> None:
        """Lets the running job finish, fails all others with the code "cancelled", and refuses new ones."""
        self._native.shutdown()

    def __enter__(self) -> "Executor":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.wait()
        except KeyboardInterrupt:
            self._native.abort()
            raise
        _close(self._native, error_type)
