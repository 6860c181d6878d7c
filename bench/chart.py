#!/usr/bin/env python3
"""Draws the results of run.py as one chart, with a panel for each JSON file."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PEER_TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ingot-fp16": "Ingot FP16"}
AHEAD, BEHIND = "#2a7ab9", "#d9782d"


def charted_rows(report: dict[str, Any]) -> list[dict[str, Any]]:
    """A wrong answer has no speed."""
    return [row for row in report["rows"] if "ratio" in row and row["correct"]]


def draw_panel(axes: Axes, report: dict[str, Any]) -> None:
    rows = charted_rows(report)
    ratios = [row["ratio"] for row in rows]
    bars = axes.barh(range(len(rows)), ratios, height=0.7, color=[AHEAD if ratio >= 1 else BEHIND for ratio in ratios])
    labels = [f"{row['ratio']:.2f}x {PEER_TITLES.get(row['peer'], 'PyTorch')}" for row in rows]
    axes.bar_label(bars, labels, padding=3, fontsize=8, bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5})
    axes.set_yticks(
        range(len(rows)), [f"{row['network']}, batch {row['batch']}, {row['precision'].upper()}" for row in rows]
    )
    axes.set(xlim=(0, 1.45 * max([1, *ratios])), ylim=(len(rows) - 0.4, -0.6), xlabel="Speed over the fastest peer")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    threads = f", {report['threads']} threads" if report["device"]["device"] == "cpu" else ""
    axes.set_title(report["device"]["name"] + threads, loc="left", fontsize=10, fontweight="bold")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", dest="chart", type=Path, required=True, help="an .svg or .png file")
    given = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in given.results]
    rcParams.update({"font.size": 9, "svg.hashsalt": "ingot"})
    height = 1.2 + 0.25 * max(len(charted_rows(report)) for report in reports)
    figure = Figure(figsize=(6 * len(reports), height), layout="constrained")
    for axes, report in zip(figure.subplots(1, len(reports), squeeze=False)[0], reports, strict=True):
        draw_panel(axes, report)
    figure.savefig(given.chart, bbox_inches="tight", dpi=130, metadata={"Date": None})


if __name__ == "__main__":
    main()
