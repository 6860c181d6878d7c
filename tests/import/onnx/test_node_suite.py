"""ONNX's own node tests. The list of those that do not pass may only shrink."""

from pathlib import Path

import numpy as np
import pytest
from backend import node_cases, run_model, run_suite

from support.programs import DEVICE, INGOT

LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN = dict(line.split()[::-1] for line in LINES if line and not line.startswith("#"))
# Each draws ten bits anew, which now and then are the ones that the case expects.
UNSEEDED = {f"test_bernoulli{kind}{form}" for kind in ("", "_double") for form in ("", "_expanded")}


@pytest.fixture(scope="module")
def outcomes():
    return run_suite(str(INGOT), DEVICE)


def test_no_case_fails_but_the_known_ones(outcomes):
    failures = {name: outcome for name, outcome in outcomes.items() if outcome.kind != "passed"}
    assert {name: outcome.detail for name, outcome in failures.items() if outcome.kind != KNOWN.get(name)} == {}


def test_no_known_failure_passes(outcomes):
    passed = {name for name in KNOWN if outcomes[name].kind == "passed"}
    assert passed - UNSEEDED == set()


def test_most_cases_pass(outcomes):
    assert sum(outcome.kind == "passed" for outcome in outcomes.values()) >= 0.92 * len(outcomes)


@pytest.mark.parametrize("name", ["test_dft_rfft", "test_stft_with_window"])
def test_the_first_and_middle_bins_of_a_real_signal_are_exactly_real(name, tmp_path):
    (case,) = node_cases(f"^{name}$")
    ((inputs, _),) = case.data_sets
    model = tmp_path / "model.onnx"
    model.write_bytes(case.model.SerializeToString())
    feeds = {port.name: np.asarray(value) for port, value in zip(case.model.graph.input, inputs, strict=True)}
    (spectrum,) = run_model(str(INGOT), model, feeds, ["--device", DEVICE])
    assert not spectrum.take([0, -1], axis=1 if "dft" in name else 2)[..., 1].any()
