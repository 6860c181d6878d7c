"""Whole models with their expected results: small ones that other engines got wrong, and real ones."""

from pathlib import Path

import pytest

from support.check_cases import case_fault
from support.programs import DEVICE, INGOT, shared

EDGE_CASES = sorted(Path(__file__).with_name("cases").iterdir())


def options(case):
    # Suppression runs on the CPU, whatever the device.
    return ["--device", DEVICE, *([] if "nms" in case.name else ["--no-fallback"])]


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: case.name)
def test_edge_case(case):
    assert case_fault(str(INGOT), case, options(case)) is None
    assert case_fault(str(INGOT), case, ["--device", "reference"]) is None


def test_real_models():
    cases = sorted(shared("cases").glob("onnx_*"))
    assert cases
    assert {case.name: fault for case in cases if (fault := case_fault(str(INGOT), case, options(case)))} == {}
