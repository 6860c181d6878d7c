"""Ingot as its users get it. `.ci/package` builds the wheel, installs it and runs these tests; alone they skip."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session", autouse=True)
def wheel():
    if "INGOT_WHEEL" not in os.environ:
        pytest.skip("needs the wheel: run .ci/package")
    return Path(os.environ["INGOT_WHEEL"])


@pytest.fixture(scope="session")
def checkout():
    return ROOT


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installed tree, moved afterwards to show that it depends on no path."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(
        ["cmake", "--install", ROOT / "build", "--prefix", folder / "first"], check=True, capture_output=True
    )
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def library(prefix):
    return next(prefix.rglob("libingot.so"))


@pytest.fixture
def shell(prefix, library, tmp_path):
    """Runs commands in an empty folder, with the installed tree on every search path, and returns their output."""
    environment = os.environ | {
        "PATH": os.pathsep.join([str(prefix / "bin"), os.environ["PATH"]]),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(library.parent / "pkgconfig"),
        "LD_RUN_PATH": str(library.parent),
        "CHECKOUT": str(ROOT),
    }

    def run(script):
        command = ["bash", "-e", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run
