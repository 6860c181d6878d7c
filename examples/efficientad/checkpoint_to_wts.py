#!/usr/bin/env python3
"""Turn an anomalib or PyTorch checkpoint into a .wts file. Needs PyTorch."""

from __future__ import annotations

import argparse
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import torch


def find_tensors(saved: object) -> dict[str, torch.Tensor]:
    """The network's tensors, out of whatever Lightning, anomalib or DataParallel wrapped around them."""
    if isinstance(saved, torch.nn.Module):
        saved = saved.state_dict()
    if not isinstance(saved, Mapping):
        return {}
    for key in ("state_dict", "model_state_dict", "model"):
        if key in saved and (inner := find_tensors(saved[key])):
            return inner
    tensors = {str(name): value for name, value in saved.items() if isinstance(value, torch.Tensor)}
    for prefix in ("module.", "model.", "model."):  # anomalib's exported models are wrapped twice
        inner = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
        # Beside the network, anomalib keeps only a few thresholds.
        if 2 * len(inner) > len(tensors):
            tensors = inner
    return tensors


def write_wts(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    for name in tensors:
        if name.split() != [name]:
            raise ValueError(f"the name {name!r} has white space, which a .wts file cannot hold")
    with path.open("w", encoding="utf-8") as file:
        file.write(f"{len(tensors)}\n")
        for name, tensor in tensors.items():
            words = tensor.detach().float().numpy().astype(">f4").tobytes().hex(" ", 4)
            file.write(f"{name} {tensor.numel()} {words}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .ckpt, .pt or .pth file")
    parser.add_argument("wts", type=Path, help="the file to write")
    parser.add_argument("--trust", action="store_true", help="also load pickled objects, which can run any code")
    arguments = parser.parse_args()
    try:
        if arguments.wts.exists() and arguments.wts.samefile(arguments.checkpoint):
            raise ValueError("is the input, and must not be replaced; write somewhere else")
        tensors = find_tensors(torch.load(arguments.checkpoint, map_location="cpu", weights_only=not arguments.trust))
        if not tensors:
            raise ValueError("it holds no named tensors")
        write_wts(arguments.wts, tensors)
    except pickle.UnpicklingError as error:
        advice = "it holds more than tensors, or is damaged. If you trust its source, pass --trust"
        sys.exit(f"{arguments.checkpoint}: {error if arguments.trust else advice}")
    except (OSError, EOFError, ImportError, RuntimeError, ValueError) as error:
        sys.exit(f"{arguments.checkpoint}: {error}")
    print(f"Wrote {len(tensors)} tensors to {arguments.wts}")


if __name__ == "__main__":
    main()
