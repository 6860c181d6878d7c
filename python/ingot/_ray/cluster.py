"""Joining a Ray cluster, or starting a private one."""

import contextlib
import logging
import os
import signal
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ingot

from . import loopback
from .predictor import Settings


@contextlib.contextmanager
def private_environment() -> Iterator[None]:
    """Makes a Ray that is imported and started inside it keep to the loopback interface and send nothing out."""
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the clouds' metadata services where it is, unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        changes = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, Ray's switch for loopback on every system
        }
        before = os.environ.copy()
        os.environ.update(changes)
        try:
            yield
        finally:
            for name in changes.keys() - before.keys():
                del os.environ[name]
            os.environ.update({name: before[name] for name in changes.keys() & before.keys()})


@contextlib.contextmanager
def connect(address: str | None, workers: int, settings: Settings) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if address is None:
            stack.enter_context(private_environment())
        import ray

        if address is None:
            if not loopback.is_loopback(host := ray.util.get_node_ip_address()):
                raise loopback.refusal(f"it would listen on {host}")
            # One more than the workers take, for Ray Data's own tasks.
            cpus = workers * settings.threads + 1
            ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.WARNING)
        else:
            ray.init(address, logging_level=logging.WARNING)
        stack.callback(ray.shutdown)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own handler would skip the clean-up
        if address is None:
            loopback.check_own_ports()
        gpus = ray.cluster_resources().get("GPU", 0)
        if address is None and gpus < workers * settings.gpus:
            raise ingot.Error(f"{workers} workers need a GPU each, but Ray finds {gpus:g}", "device")
        yield
