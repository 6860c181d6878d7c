"""Shared by every pytest file. Being here, it also lets them import from tests/support."""

import pytest

from support.programs import INGOT


@pytest.fixture(scope="session")
def ingot():
    """The path of the command: INGOT_BIN, or build/bin/ingot."""
    return INGOT
