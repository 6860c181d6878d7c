#!/usr/bin/env python3
"""Downloads a trained DETR from Hugging Face, and writes it as detr.pt2 with its class names in detr.json."""

import argparse

import torch
from transformers import AutoModelForObjectDetection


class Detector(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.network(pixels)
        return found.logits, found.pred_boxes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="facebook/detr-resnet-50")
    network = AutoModelForObjectDetection.from_pretrained(parser.parse_args().name).eval()
    program = torch.export.export(Detector(network), (torch.zeros(1, 3, 800, 800),))
    torch.export.save(program.run_decompositions({}), "detr.pt2")
    network.config.to_json_file("detr.json")


if __name__ == "__main__":
    main()
