"""ONNX's own node tests. The list of those that do not pass may only shrink."""

from pathlib import Path

import pytest
from backend import run_suite

from support.programs import DEVICE, INGOT

LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN = dict(line.split()[::-1] for line in LINES if line and not line.startswith("#"))


@pytest.fixture(scope="module")
def outcomes():
    return run_suite(str(INGOT), DEVICE)


def test_no_case_fails_but_the_known_ones(outcomes):
    failures = {name: outcome for name, outcome in outcomes.items() if outcome.kind != "passed"}
    assert {name: outcome.detail for name, outcome in failures.items() if outcome.kind != KNOWN.get(name)} == {}


def test_no_known_failure_passes(outcomes):
    assert [name for name in KNOWN if name not in outcomes or outcomes[name].kind == "passed"] == []


def test_most_cases_pass(outcomes):
    assert sum(outcome.kind == "passed" for outcome in outcomes.values()) >= 0.85 * len(outcomes)
