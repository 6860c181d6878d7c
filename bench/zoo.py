"""The benchmark networks as PyTorch modules with seeded weights, so that none has to be downloaded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import others
import temporal
import wide


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(800, 500),
        nn.ReLU(),
        nn.Linear(500, 10),
        nn.Softmax(1),
    )


class Ncf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(6040, 32), nn.Embedding(3706, 32)
        self.mlp = nn.Sequential(
            nn.Linear(64, 32),
            nn.ReLU(),
            nn.Linear(32, 16),
            nn.ReLU(),
            nn.Linear(16, 8),
            nn.ReLU(),
            nn.Linear(8, 1),
            nn.Sigmoid(),
        )

    def forward(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        score = self.mlp(torch.cat([self.users(user), self.items(item)], -1)).squeeze(-1)
        return score, score.topk(1).values


def mobilenet_v1() -> nn.Module:
    def unit(i: int, o: int, k: int, s: int, g: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(i, o, k, s, k // 2, groups=g), nn.ReLU6()]

    layers, c = unit(3, 32, 3, 2), 32
    for o, s in [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]:
        layers += unit(c, c, 3, s, c) + unit(c, o, 1, 1)
        c = o
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, 1000))


def resnet(name: str) -> nn.Module:
    """With batch norm folded, as a deployed model has it."""
    return fuse(torchvision.models.get_model(name).eval())


class Ssd300(nn.Module):
    """Up to the box offsets and class scores; decoding and suppression are left out."""

    def __init__(self) -> None:
        super().__init__()

        def conv(i: int, o: int, k: int = 3, s: int = 1, p: int = 1, d: int = 1) -> list[nn.Module]:
            return [nn.Conv2d(i, o, k, s, p, d), nn.ReLU()]

        def block(i: int, o: int, n: int) -> list[nn.Module]:
            return [m for j in range(n) for m in conv(o if j else i, o)]

        def pool() -> nn.Module:
            return nn.MaxPool2d(2, ceil_mode=True)

        self.stages = nn.ModuleList(
            nn.Sequential(*s)
            for s in [
                [
                    *block(3, 64, 2),
                    pool(),
                    *block(64, 128, 2),
                    pool(),
                    *block(128, 256, 3),
                    pool(),
                    *block(256, 512, 3),
                ],
                [
                    pool(),
                    *block(512, 512, 3),
                    nn.MaxPool2d(3, 1, 1),
                    *conv(512, 1024, 3, 1, 6, 6),
                    *conv(1024, 1024, 1, 1, 0),
                ],
                [*conv(1024, 256, 1, 1, 0), *conv(256, 512, 3, 2)],
                [*conv(512, 128, 1, 1, 0), *conv(128, 256, 3, 2)],
                [*conv(256, 128, 1, 1, 0), *conv(128, 256, 3, 1, 0)],
                [*conv(256, 128, 1, 1, 0), *conv(128, 256, 3, 1, 0)],
            ]
        )
        heads = [(512, 4), (1024, 6), (512, 6), (256, 6), (256, 4), (256, 4)]
        self.loc = nn.ModuleList(nn.Conv2d(c, n * 4, 3, 1, 1) for c, n in heads)
        self.conf = nn.ModuleList(nn.Conv2d(c, n * 21, 3, 1, 1) for c, n in heads)
        self.scale = nn.Parameter(torch.full((1, 512, 1, 1), 20.0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        locs, confs = [], []
        for i, (stage, loc, conf) in enumerate(zip(self.stages, self.loc, self.conf, strict=True)):
            x = stage(x)
            y = F.normalize(x, dim=1) * self.scale if i == 0 else x
            locs.append(loc(y).permute(0, 2, 3, 1).flatten(1))
            confs.append(conf(y).permute(0, 2, 3, 1).flatten(1))
        return torch.cat(locs, 1), torch.cat(confs, 1).reshape(x.shape[0], -1, 21).softmax(-1)


class EfficientAd(nn.Module):
    """The medium model, with both maps merged."""

    def __init__(self) -> None:
        super().__init__()

        def pdn(o: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(3, 256, 4),
                nn.ReLU(),
                nn.AvgPool2d(2),
                nn.Conv2d(256, 512, 4),
                nn.ReLU(),
                nn.AvgPool2d(2),
                nn.Conv2d(512, 512, 1),
                nn.ReLU(),
                nn.Conv2d(512, 512, 3),
                nn.ReLU(),
                nn.Conv2d(512, o, 4),
                nn.ReLU(),
                nn.Conv2d(o, o, 1),
            )

        self.teacher, self.student = pdn(384), pdn(768)
        ae: list[nn.Module] = []
        for i, o in [(3, 32), (32, 32), (32, 64), (64, 64), (64, 64)]:
            ae += [nn.Conv2d(i, o, 4, 2, 1), nn.ReLU()]
        ae.append(nn.Conv2d(64, 64, 8))
        for size in (3, 8, 15, 32, 63, 127):
            ae += [nn.Upsample(size, mode="bilinear"), nn.Conv2d(64, 64, 4, 1, 2), nn.ReLU()]
        ae += [nn.Upsample(56, mode="bilinear"), nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU(), nn.Conv2d(64, 384, 3, 1, 1)]
        self.ae = nn.Sequential(*ae)
        self.register_buffer("mean", torch.randn(1, 384, 1, 1) * 0.1)
        self.register_buffer("std", torch.rand(1, 384, 1, 1) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        def heat(d: Tensor, qa: float, qb: float) -> Tensor:
            m = F.interpolate(F.pad((d * d).mean(1, keepdim=True), (4, 4, 4, 4)), 256, mode="bilinear")
            return 0.1 * (m - qa) / (qb - qa)

        s = self.student(x)
        t = (self.teacher(x) - self.mean) / self.std
        return 0.5 * heat(t - s[:, :384], 0.2, 0.9) + 0.5 * heat(self.ae(x) - s[:, 384:], 0.1, 0.7)


class MiniLm(nn.Module):
    """The encoder of all-MiniLM-L6-v2."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel  # Slow to import, and needed by few networks.

        config = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, tokens: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        return self.bert(input_ids=tokens, attention_mask=mask, token_type_ids=types).last_hidden_state


class Vit(nn.Module):
    """ViT-B/16."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import ViTConfig, ViTForImageClassification

        self.vit = ViTForImageClassification(ViTConfig(num_labels=1000))

    def forward(self, x: Tensor) -> Tensor:
        return self.vit(pixel_values=x).logits


Inputs = tuple[Tensor, ...]


def pictures(channels: int, side: int) -> Callable[[int], Inputs]:
    return lambda batch: (torch.randn(batch, channels, side, side),)


def ratings(batch: int) -> Inputs:
    return torch.randint(6040, (batch, 1)).expand(batch, 100).contiguous(), torch.randint(3706, (batch, 100))


def sentences(batch: int) -> Inputs:
    tokens = torch.randint(30522, (batch, 128))
    return tokens, torch.ones_like(tokens), torch.zeros_like(tokens)


# For each network: its maker, its inputs, and the gain that keeps its seeded activations within FP16's range.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs], float | None]] = {
    "lenet": (lenet, pictures(1, 28), 2),
    "ncf": (Ncf, ratings, 2),
    "mobilenet_v1": (mobilenet_v1, pictures(3, 224), 2),
    "resnet50": (partial(resnet, "resnet50"), pictures(3, 224), 1),
    "ssd300": (Ssd300, pictures(3, 300), 2),
    "efficientad_m": (EfficientAd, pictures(3, 256), 2),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, pictures(3, 224), 1.5),
    "efficientnet_b0": (torchvision.models.efficientnet_b0, pictures(3, 224), 2.2),
    "resnext50_32x4d": (partial(resnet, "resnext50_32x4d"), pictures(3, 224), 1),
    "densenet121": (torchvision.models.densenet121, pictures(3, 224), 2),
    "minilm": (MiniLm, sentences, None),
    "vit": (Vit, pictures(3, 224), None),
    **wide.NETWORKS,
    **others.NETWORKS,
    **temporal.NETWORKS,
}


def make_model(name: str) -> nn.Module:
    """The same weights in every process."""
    torch.manual_seed(0)
    build, _, gain = NETWORKS[name]
    model = build().eval()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and gain:
            nn.init.normal_(module.weight, std=(gain / module.weight[0].numel()) ** 0.5)
        elif isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.bias, std=0.1)
    return model.requires_grad_(False)


def make_inputs(name: str, batch: int) -> Inputs:
    torch.manual_seed(1)
    return NETWORKS[name][1](batch)


def as_outputs(result: Tensor | Inputs) -> Inputs:
    return result if isinstance(result, tuple) else (result,)
