"""Writes kept.pt2 and PyTorch's result for it, kept.npz, so that tests and fuzzing need no PyTorch."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2))
        self.norm, self.steps, self.head = nn.LayerNorm(4), nn.GRU(4, 4, batch_first=True), nn.Linear(4, 3)
        self.register_buffer("turned", torch.randn(4, 4).T)

    def forward(self, x):
        x = self.norm(self.front(x).flatten(2).transpose(1, 2))
        x = x + nn.functional.scaled_dot_product_attention(x @ self.turned, x, x, is_causal=True)
        return self.head(self.steps(x)[0][:, -1]).softmax(-1)


if __name__ == "__main__":
    torch.manual_seed(0)
    network, x, saved = Network().eval(), torch.randn(3, 2, 4, 4), io.BytesIO()
    torch.export.save(
        torch.export.export(network, (x[:2].clone(),), dynamic_shapes=({0: torch.export.Dim("batch")},)), saved
    )
    with (
        zipfile.ZipFile(saved) as full,
        zipfile.ZipFile(Path(__file__).with_name("kept.pt2"), "w", zipfile.ZIP_DEFLATED) as kept,
    ):
        for name in full.namelist():
            contents = full.read(name)
            if name.endswith("models/model.json"):  # Its stack traces hold the writer's paths.
                contents = json.dumps(
                    json.loads(
                        contents, object_hook=lambda entry: entry | {"metadata": {}} if "metadata" in entry else entry
                    )
                )
            kept.writestr(name, contents)
    np.savez(Path(__file__).with_name("kept.npz"), x=x, y=network(x).detach())
