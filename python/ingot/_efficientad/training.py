"""The two trainings, and the statistics that follow them."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .networks import FEATURES, SIDE, EfficientAd, resized
from .pictures import Pictures, jittered, normalized


@dataclass
class Checkpoint:
    """`settings` must be the same to resume."""

    path: Path
    model: EfficientAd
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        self.steps: dict[str, int] = {}
        self._optimizers: dict[str, Any] = {}
        if not self.path.exists():
            return
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        if not isinstance(saved, dict) or saved.get("settings") != self.settings:
            raise ValueError(f"{self.path}: is of another training, with other pictures or options")
        self.model.load_state_dict(saved["model"])
        self.steps, self._optimizers = saved["steps"], saved["optimizers"]

    def _save(self) -> None:
        partial = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        whole = {"model": self.model.state_dict(), "steps": self.steps, "optimizers": self._optimizers}
        torch.save(whole | {"settings": self.settings}, partial)
        partial.replace(self.path)

    def train(self, phase: str, steps: int, parameters: Iterable[Tensor], loss_of_step: Callable[[], Tensor]) -> None:
        """Each step seeds itself, so one that follows a checkpoint is what it would have been."""
        optimizer = torch.optim.Adam(parameters, weight_decay=1e-5, fused=True)
        if phase in self._optimizers:
            optimizer.load_state_dict(self._optimizers[phase])
        for step in range(self.steps.get(phase, 0), steps):
            torch.manual_seed(step)
            optimizer.param_groups[0]["lr"] = 1e-4 if step < 0.95 * steps else 1e-5
            optimizer.zero_grad()
            loss = loss_of_step()
            loss.backward()
            optimizer.step()
            if (step + 1) % 500 == 0 or step + 1 == steps:
                if not loss.isfinite():
                    raise ValueError(f"the {phase}'s loss is not finite at step {step + 1}")
                self.steps[phase], self._optimizers[phase] = step + 1, optimizer.state_dict()
                self._save()
                print(f"{phase}: step {step + 1} of {steps}, loss {loss.item():.4f}", file=sys.stderr)


@torch.no_grad()
def channel_statistics(features: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and the deviation, each [channels, 1, 1]."""
    variances, means = map(torch.stack, zip(*(torch.var_mean(x, (0, 2, 3)) for x in features), strict=True))
    deviation = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp(min=1e-6)
    return means.mean(0)[:, None, None], deviation[:, None, None]


def _fewer_channels(x: Tensor) -> Tensor:
    """Means of neighbouring channels, for half of the teacher's."""
    pixels = functional.adaptive_avg_pool1d(x.permute(0, 2, 3, 1).flatten(0, 1), FEATURES // 2)
    return pixels.unflatten(0, (len(x), -1)).permute(0, 3, 1, 2)


def distil(checkpoint: Checkpoint, backbone: nn.Module, pictures: Pictures, steps: int, batch: int) -> None:
    """The teacher learns the two feature maps that `backbone` gives for pictures of twice the side."""

    @torch.no_grad()
    def features(x: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=x.is_cuda):
            maps = backbone(resized(x, 2 * SIDE))
        maps = [resized(functional.avg_pool2d(each.float(), 3, 1, 1), 64) for each in maps]
        return torch.cat([_fewer_channels(each) for each in maps], 1)

    def loss() -> Tensor:
        x = normalized(pictures.draw(batch))
        return functional.mse_loss(checkpoint.model.teacher(x, padded=True), (features(x) - mean) / deviation)

    torch.manual_seed(0)
    mean, deviation = channel_statistics(features(normalized(pictures.draw(batch))) for _ in range(min(steps, 64)))
    checkpoint.train("teacher", steps, checkpoint.model.teacher.parameters(), loss)


def teach(checkpoint: Checkpoint, good: Pictures, others: Pictures | None, steps: int) -> None:
    model = checkpoint.model.train()
    model.teacher.requires_grad_(False)
    model.mean, model.deviation = channel_statistics(model.teacher(normalized(pixels)) for pixels in good)

    def loss() -> Tensor:
        pixels = good.draw()
        # The picture, the same in other colours, and perhaps an unrelated one.
        x = normalized(torch.cat([pixels, jittered(pixels), *([others.draw()] if others else [])]))
        target, (copied, guessed) = model.target(x[:2]), model.student(x).chunk(2, 1)
        errors = (target[0] - copied[0]).square().flatten()
        rebuilt = model.autoencoder(x[1:2])[0]
        total = errors.topk(len(errors) // 1000, sorted=False).values.mean() + functional.mse_loss(rebuilt, target[1])
        if others:
            total = total + copied[2].square().mean()
        return total + functional.mse_loss(guessed[1], rebuilt)

    checkpoint.train("student", steps, [*model.student.parameters(), *model.autoencoder.parameters()], loss)


@torch.no_grad()
def set_scales(model: EfficientAd, unseen: Pictures, false_alarms: float) -> float:
    """Returns the score that this share of the good pictures `unseen` exceed."""
    model.eval()
    maps = torch.cat([model.distances(normalized(pixels))[..., ::4, ::4] for pixels in unseen])
    ordered = maps.transpose(0, 1).flatten(1).sort().values
    model.low, model.high = (ordered[:, int(share * ordered.shape[1]), None, None].clone() for share in (0.9, 0.995))
    if not (model.high > model.low).all():
        raise ValueError("the maps of the good pictures are flat, so they give no scale")
    return float(torch.stack([model(normalized(pixels)).max() for pixels in unseen]).quantile(1 - false_alarms))
