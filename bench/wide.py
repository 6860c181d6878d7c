"""The wide set: one network of each common kind that the main ones leave out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]


def conv_silu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    norm = nn.BatchNorm2d(outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), norm, nn.SiLU())


class C2f(nn.Module):
    """YOLOv8's block: half of the channels go through bottlenecks, and every stage is kept."""

    def __init__(self, inputs: int, outputs: int, count: int = 1, shortcut: bool = False) -> None:
        super().__init__()
        self.hidden, self.shortcut = outputs // 2, shortcut
        self.split = conv_silu(inputs, outputs)
        self.bottlenecks = nn.ModuleList(
            conv_silu(self.hidden, self.hidden, 3) + conv_silu(self.hidden, self.hidden, 3) for _ in range(count)
        )
        self.merge = conv_silu(outputs + count * self.hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        stages = self.split(x).split(self.hidden, 1)
        for bottleneck in self.bottlenecks:
            y = bottleneck(stages[-1])
            stages += (y + stages[-1] if self.shortcut else y,)
        return self.merge(torch.cat(stages, 1))


class YoloNano(nn.Module):
    """The layers of YOLOv8n. It gives each anchor's distances to its box's sides, and its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_silu(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            conv_silu(width // 2, width, 3, 2).append(C2f(width, width, count, shortcut=True))
            for width, count in {32: 1, 64: 2, 128: 2, 256: 1}.items()
        )
        self.before_pools, self.after_pools = conv_silu(256, 128), conv_silu(512, 256)
        self.upward = nn.ModuleList([C2f(384, 128), C2f(192, 64)])
        self.shrink = nn.ModuleList(conv_silu(width, width, 3, 2) for width in (64, 128))
        self.downward = nn.ModuleList([C2f(192, 128), C2f(384, 256)])
        self.side_heads, self.class_heads = self.heads(64), self.heads(80)

    @staticmethod
    def heads(outputs: int) -> nn.ModuleList:
        return nn.ModuleList(
            (conv_silu(width, outputs, 3) + conv_silu(outputs, outputs, 3)).append(nn.Conv2d(outputs, outputs, 1))
            for width in (64, 128, 256)
        )

    def pyramid(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        levels = [self.stages[1](self.stages[0](x))]
        levels.append(self.stages[2](levels[0]))
        pooled = [self.before_pools(self.stages[3](levels[1]))]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        levels.append(self.after_pools(torch.cat(pooled, 1)))
        for level, block in zip((1, 0), self.upward, strict=True):
            levels[level] = block(torch.cat([F.interpolate(levels[level + 1], scale_factor=2.0), levels[level]], 1))
        for level, shrink, block in zip((1, 2), self.shrink, self.downward, strict=True):
            levels[level] = block(torch.cat([shrink(levels[level - 1]), levels[level]], 1))
        return levels

    def forward(self, x: Tensor) -> Inputs:
        levels = self.pyramid(x)

        def by_anchor(heads: nn.ModuleList) -> Tensor:
            return torch.cat([heads[i](level).flatten(2) for i, level in enumerate(levels)], 2)

        odds = by_anchor(self.side_heads).reshape(x.shape[0], 4, 16, -1).transpose(1, 2).softmax(1)
        distances = F.conv2d(odds, torch.arange(16, dtype=x.dtype, device=x.device).reshape(1, 16, 1, 1))
        return distances[:, 0], by_anchor(self.class_heads).sigmoid()


class UnetLevel(nn.Module):
    """One resolution of nnU-Net, with all the coarser ones inside it."""

    def __init__(self, axes: int, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, *coarser = widths
        conv, norm, transposed = {
            2: (nn.Conv2d, nn.InstanceNorm2d, nn.ConvTranspose2d),
            3: (nn.Conv3d, nn.InstanceNorm3d, nn.ConvTranspose3d),
        }[axes]

        def block(channels: int, stride: int = 1) -> nn.Sequential:
            return nn.Sequential(conv(channels, width, 3, stride, 1), norm(width, affine=True), nn.LeakyReLU())

        is_top = inputs == 1
        self.encode = block(inputs, 1 if is_top else 2) + block(width)
        self.inner = (
            nn.Sequential(UnetLevel(axes, width, widths[1:]), transposed(coarser[0], width, 2, 2)) if coarser else None
        )
        self.decode = block(2 * width) + block(width) if coarser else nn.Sequential()
        if is_top:
            self.decode.append(conv(width, 3, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.encode(x)
        return x if self.inner is None else self.decode(torch.cat([self.inner(x), x], 1))


class TextLine(nn.Module):
    """A CRNN: it pools a picture 32 high down to one row of 80 steps."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for stage, (inputs, outputs) in enumerate(pairwise((3, 64, 128, 256, 256, 256))):
            pool = nn.MaxPool2d((2, 2 if stage < 2 else 1))
            self.convolutions.extend(
                [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), pool]
            )
        self.recurrent = nn.LSTM(256, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.letters = nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Tensor:
        steps, _ = self.recurrent(self.convolutions(x)[:, :, 0].transpose(1, 2))
        return self.letters(steps)


def perceptron(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    return layers


class ClickModel(nn.Module):
    """DLRM with MLPerf's widths, and small tables."""

    FIELDS, ROWS = 26, 5000

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(self.ROWS, 128) for _ in range(self.FIELDS))
        self.below_diagonal = nn.Buffer(torch.ones(self.FIELDS + 1, self.FIELDS + 1).tril(-1).flatten().nonzero()[:, 0])
        self.dense = perceptron(13, 512, 256, 128)
        self.click = perceptron(128 + len(self.below_diagonal), 1024, 1024, 512, 256).extend(
            [nn.Linear(256, 1), nn.Sigmoid()]
        )

    def forward(self, counts: Tensor, categories: Tensor) -> Tensor:
        dense = self.dense(counts)
        features = torch.stack([dense] + [self.embeddings[i](categories[:, i]) for i in range(self.FIELDS)], 1)
        interactions = torch.bmm(features, features.transpose(1, 2)).flatten(1)[:, self.below_diagonal]
        return self.click(torch.cat([dense, interactions], 1))


class FirstResult(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)[0]


def from_timm(name: str) -> nn.Module:
    import timm

    network = timm.create_model(name)
    for key, parameter in network.named_parameters():
        if "gamma" in key:  # These start so small that errors in their branches would not show.
            nn.init.normal_(parameter, std=0.1)
    return network


def from_transformers(name: str, **settings: int) -> nn.Module:
    import transformers

    kind = getattr(transformers, name)
    network = kind(kind.config_class(**settings))
    return FirstResult(network.encoder if name == "WhisperModel" else network)


def noise(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: (torch.randn(batch, *shape),)


def padded_text(batch: int) -> Inputs:
    mask = F.pad(torch.ones(batch, 336, dtype=torch.int64), (0, 48))
    return torch.randint(30522, mask.shape), mask


def impressions(batch: int) -> Inputs:
    return torch.randn(batch, 13), torch.randint(ClickModel.ROWS, (batch, ClickModel.FIELDS))


# As in zoo.py.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs], float | None]] = {
    "yolo_n": (YoloNano, noise(3, 640, 640), 2),
    "mobilenet_v3": (partial(from_timm, "mobilenetv3_large_100"), noise(3, 224, 224), None),
    "convnext_t": (partial(from_timm, "convnext_tiny"), noise(3, 224, 224), None),
    "swin_t": (partial(from_timm, "swin_tiny_patch4_window7_224"), noise(3, 224, 224), None),
    "dinov2_s": (partial(from_timm, "vit_small_patch14_dinov2"), noise(3, 518, 518), None),
    "segformer_b0": (
        partial(from_transformers, "SegformerForSemanticSegmentation", num_labels=19),
        noise(3, 512, 512),
        None,
    ),
    "bert_base": (partial(from_transformers, "BertModel"), padded_text, None),
    "whisper_encoder": (partial(from_transformers, "WhisperModel"), noise(80, 3000), None),
    "unet": (partial(UnetLevel, 2, 1, (32, 64, 128, 256, 512)), noise(1, 512, 512), None),
    "unet3d": (partial(UnetLevel, 3, 1, (32, 64, 128, 256)), noise(1, 64, 64, 64), None),
    "crnn": (TextLine, noise(3, 32, 320), 2),
    "dlrm": (ClickModel, impressions, None),
}
