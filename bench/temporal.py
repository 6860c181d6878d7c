"""Networks for video, volumes and speech, with layers that the wide set lacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from wide import Inputs, from_transformers, noise


def normed(convolution: nn.Conv3d) -> nn.Sequential:
    """With weights that keep the signal's size."""
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="linear")
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels))


class X3dBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, index: int) -> None:
        super().__init__()
        wide = outputs * 9 // 4
        stride = (1, 1, 1) if index else (1, 2, 2)
        self.widen = normed(nn.Conv3d(inputs, wide, 1, bias=False))
        self.depthwise = normed(nn.Conv3d(wide, wide, 3, stride, 1, groups=wide, bias=False))
        few = max(8, wide // 128 * 8)
        gate = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Conv3d(wide, few, 1), nn.ReLU(), nn.Conv3d(few, wide, 1))
        self.gate = None if index % 2 else gate
        self.narrow = normed(nn.Conv3d(wide, outputs, 1, bias=False))
        self.skip = nn.Identity() if index else normed(nn.Conv3d(inputs, outputs, 1, stride, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        y = self.depthwise(F.relu(self.widen(x)))
        y = y * self.gate(y).sigmoid() if self.gate else y
        return F.relu(self.skip(x) + self.narrow(F.silu(y)))


def x3d_s() -> nn.Module:
    stem = nn.Conv3d(3, 24, (1, 3, 3), (1, 2, 2), (0, 1, 1), bias=False)
    layers = [stem, normed(nn.Conv3d(24, 24, (5, 1, 1), 1, (2, 0, 0), groups=24, bias=False)), nn.ReLU()]
    for (inputs, outputs), count in zip(pairwise((24, 24, 48, 96, 192)), (3, 5, 11, 7), strict=True):
        layers += [X3dBlock(outputs if index else inputs, outputs, index) for index in range(count)]
    layers += [normed(nn.Conv3d(192, 432, 1, bias=False)), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(432, 2048), nn.ReLU(), nn.Linear(2048, 400))


class StridedUnet(nn.Module):
    """As medical segmenters have it: convolutions of stride 2 go down, and transposed ones that overlap come back."""

    def __init__(self, inputs: int, outputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, *deeper = widths

        def unit(convolution: nn.Module, channels: int) -> nn.Sequential:
            return nn.Sequential(convolution, nn.InstanceNorm3d(channels), nn.PReLU())

        self.down = unit(nn.Conv3d(inputs, width, 3, 2, 1), width) + unit(nn.Conv3d(width, width, 3, 1, 1), width)
        self.inner = StridedUnet(width, width, tuple(deeper)) if deeper else nn.Conv3d(width, width, 3, 1, 1)
        self.up = unit(nn.ConvTranspose3d(2 * width, outputs, 3, 2, 1, 1), outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1))


class ConformerBlock(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.halves = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
            for _ in range(2)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.heads, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        depthwise = nn.Conv1d(width, width, 31, padding=15, groups=width)
        self.convolutions = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1), nn.GLU(1), depthwise, nn.SiLU(), nn.Conv1d(width, width, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + 0.5 * self.halves[0](x)
        heads = self.heads(self.norms[0](x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(F.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).flatten(2))
        x = x + self.convolutions(self.norms[1](x).transpose(1, 2)).transpose(1, 2)
        return self.norms[2](x + 0.5 * self.halves[1](x))


def conformer() -> nn.Module:
    return nn.Sequential(nn.Linear(80, 256), *(ConformerBlock() for _ in range(8)))


class DeepSpeech(nn.Module):
    """Its recurrent layers are too large for a cluster of multiprocessors to hold."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(1, 32, (11, 41), 2, (5, 20)), nn.ReLU(), nn.Conv2d(32, 32, (11, 21), (1, 2), (5, 10)), nn.ReLU()
        )
        self.recurrent = nn.LSTM(32 * 41, 800, 2, batch_first=True, bidirectional=True)
        self.letters = nn.Linear(1600, 29)

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(self.recurrent(self.front(x).transpose(1, 2).flatten(2))[0])


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class ConvTasNet(nn.Module):
    """Parts two voices. Its norms have one group, and its depthwise filters are dilated."""

    def __init__(self) -> None:
        super().__init__()

        def block(dilation: int) -> nn.Module:
            depthwise = nn.Conv1d(512, 512, 3, padding=dilation, dilation=dilation, groups=512)
            widen = [nn.Conv1d(128, 512, 1), nn.PReLU(), nn.GroupNorm(1, 512)]
            return Residual(*widen, depthwise, nn.PReLU(), nn.GroupNorm(1, 512), nn.Conv1d(512, 128, 1))

        self.encoder = nn.Conv1d(1, 512, 16, 8, bias=False)
        blocks = (block(2**i) for i in range(8))
        self.masks = nn.Sequential(nn.GroupNorm(1, 512), nn.Conv1d(512, 128, 1), *blocks, nn.Conv1d(128, 1024, 1))
        self.decoder = nn.ConvTranspose1d(512, 1, 16, 8, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mixture = self.encoder(x)
        voices = self.masks(mixture).sigmoid().view(-1, 2, 512, mixture.shape[2]) * mixture[:, None]
        return self.decoder(voices.flatten(0, 1)).view(-1, 2, x.shape[2])


def quartznet() -> nn.Module:
    """Its depthwise filters have up to 75 taps."""

    def separable(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Module:
        layers = nn.Conv1d(inputs, inputs, taps, stride, taps // 2, groups=inputs), nn.Conv1d(inputs, outputs, 1)
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        return nn.Sequential(*layers, nn.ReLU())

    def block(width: int, taps: int) -> nn.Module:
        return Residual(*(separable(width, width, taps) for _ in range(3)))

    narrow = separable(64, 256, 33, 2), block(256, 33), block(256, 39)
    return nn.Sequential(*narrow, separable(256, 512, 51), block(512, 63), block(512, 75), nn.Conv1d(512, 29, 1))


class TransducerEncoder(nn.Module):
    """As an RNN-T has it: the later layer takes two steps of the earlier ones at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.early = nn.LSTM(240, 640, 2, batch_first=True)
        self.late = nn.LSTM(1280, 640, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.late(self.early(x)[0].reshape(-1, x.shape[1] // 2, 1280))[0]


class SensorLstm(nn.Module):
    """So narrow that a step's overhead is most of its time."""

    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(6, 32, 2, batch_first=True)
        self.forecast = nn.Linear(32, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.forecast(self.recurrent(x)[0])


class CausalConv(nn.Conv1d):
    """Pads both ends, and drops the results that saw the future."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[:, :, : x.shape[2]].relu()


def tcn() -> nn.Module:
    """Its width is no multiple of a vector."""
    blocks = (Residual(*(CausalConv(150, 150, 3, padding=2 << i, dilation=1 << i) for _ in range(2))) for i in range(6))
    return nn.Sequential(nn.Conv1d(88, 150, 1), *blocks)


# As in zoo.py.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs], float | None]] = {
    "x3d_s": (x3d_s, noise(3, 13, 160, 160), None),
    "r2plus1d_18": (torchvision.models.video.r2plus1d_18, noise(3, 16, 112, 112), None),
    "strided_unet3d": (partial(StridedUnet, 1, 4, (16, 32, 64, 128)), noise(1, 96, 96, 96), None),
    "wav2vec2": (partial(from_transformers, "Wav2Vec2Model", num_hidden_layers=4), noise(80000), None),
    "conformer": (conformer, noise(500, 80), None),
    "deepspeech": (DeepSpeech, noise(1, 300, 161), None),
    "conv_tasnet": (ConvTasNet, noise(1, 32000), None),
    "quartznet": (quartznet, noise(64, 1000), None),
    "rnnt_encoder": (TransducerEncoder, noise(200, 240), None),
    "sensor_lstm": (SensorLstm, noise(500, 6), None),
    "tcn": (tcn, noise(88, 1000), None),
}
