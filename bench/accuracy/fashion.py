"""A small residual network with depthwise layers, trained on Zalando Research's Fashion-MNIST (MIT licence)."""

from __future__ import annotations

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

DATASET = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
EPOCHS = 2
BATCH = 128


def read(part: str) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 pictures [n, 1, 28, 28] and labels of "train" or "t10k"."""
    pictures = gzip.decompress((DATASET / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATASET / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(pictures, np.uint8, offset=16).reshape(-1, 1, 28, 28), np.frombuffer(
        labels, np.uint8, offset=8
    )


def layer(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 2 * channels
        self.body = nn.Sequential(
            *layer(channels, wide, 1),
            nn.ReLU(),
            *layer(wide, wide, 3, groups=wide),
            nn.ReLU(),
            *layer(wide, channels, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.body(x))


def train() -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(
        *layer(1, 16, 3, 2),
        nn.ReLU(),
        InvertedResidual(16),
        *layer(16, 32, 3, 2),
        nn.ReLU(),
        InvertedResidual(32),
        *layer(32, 64, 3, 2),
        nn.ReLU(),
        InvertedResidual(64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    pictures, labels = (torch.tensor(array) for array in read("train"))
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-2, epochs=EPOCHS, steps_per_epoch=-(-len(labels) // BATCH)
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(pictures[batch] / 255), labels[batch].long()).backward()
            optimizer.step()
            schedule.step()
    return network.eval()
