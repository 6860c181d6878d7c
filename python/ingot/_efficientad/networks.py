"""EfficientAD's networks, for normalised pictures of 256 by 256."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

SIDE, FEATURES = 256, 384


class Describer(nn.Module):
    """The teacher or the student. It gives 56 by 56 features, or with `padded` 64 by 64."""

    def __init__(self, size: str, outputs: int = FEATURES) -> None:
        super().__init__()
        small = [(3, 128, 4), (128, 256, 4), (256, 256, 3), (256, outputs, 4)]
        medium = [(3, 256, 4), (256, 512, 4), (512, 512, 1), (512, 512, 3), (512, outputs, 4), (outputs, outputs, 1)]
        self.layers = nn.ModuleList(nn.Conv2d(*shape) for shape in (small if size == "s" else medium))

    def forward(self, x: Tensor, padded: bool = False) -> Tensor:
        for number, layer in enumerate(self.layers[:-1]):
            border = 3 if number < 2 else int(layer.kernel_size == (3, 3))
            x = functional.conv2d(x, layer.weight, layer.bias, padding=border * padded).relu()
            if number < 2:
                x = functional.avg_pool2d(x, 2, padding=int(padded))
        return self.layers[-1](x)

    def take(self, saved: Mapping[str, Tensor]) -> None:
        """Published teachers name their layers differently, but keep them in order."""
        own = self.state_dict()
        if [tensor.shape for tensor in saved.values()] != [tensor.shape for tensor in own.values()]:
            raise ValueError("the teacher's layers are not those of this --size")
        self.load_state_dict(dict(zip(own, saved.values(), strict=True)))


def resized(x: Tensor, side: int) -> Tensor:
    return functional.interpolate(x, (side, side), mode="bilinear")


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Conv2d(*pair, 4, 2, 1) for pair in [(3, 32), (32, 32), (32, 64), (64, 64), (64, 64)]
        )
        self.narrowest = nn.Conv2d(64, 64, 8)
        self.up = nn.ModuleList(nn.Conv2d(64, 64, 4, padding=2) for _ in range(6))
        self.head = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, FEATURES, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.down:
            x = layer(x).relu()
        x = self.narrowest(x)
        for side, layer in zip((3, 8, 15, 32, 63, 127), self.up, strict=True):
            x = functional.dropout(layer(resized(x, side)).relu(), 0.2, self.training)
        return self.head(resized(x, 56))


class EfficientAd(nn.Module):
    def __init__(self, size: str) -> None:
        super().__init__()
        self.teacher, self.student, self.autoencoder = Describer(size), Describer(size, 2 * FEATURES), Autoencoder()
        # Of the teacher's features on good pictures, and the quantiles 0.9 and 0.995 of each of the two maps.
        self.mean, self.deviation = nn.Buffer(torch.zeros(FEATURES, 1, 1)), nn.Buffer(torch.ones(FEATURES, 1, 1))
        self.low, self.high = nn.Buffer(torch.zeros(2, 1, 1)), nn.Buffer(torch.ones(2, 1, 1))

    def target(self, x: Tensor) -> Tensor:
        return (self.teacher(x) - self.mean) / self.deviation

    def distances(self, x: Tensor) -> Tensor:
        """The student's from the teacher and from the autoencoder, as two channels of the picture's size."""
        pairs = zip((self.target(x), self.autoencoder(x)), self.student(x).chunk(2, 1), strict=True)
        both = torch.cat([(wanted - given).square().mean(1, keepdim=True) for wanted, given in pairs], 1)
        return resized(functional.pad(both, (4, 4, 4, 4)), SIDE)

    def forward(self, data: Tensor) -> Tensor:
        return (0.1 * (self.distances(data) - self.low) / (self.high - self.low)).mean(1, keepdim=True)
