"""Networks whose exports spell their layers in other ways than the wide set's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from wide import Inputs, from_timm, noise


class TextModel(nn.Module):
    def __init__(self, name: str, **settings: object) -> None:
        import transformers

        super().__init__()
        kind = getattr(transformers, name)
        self.network = kind(kind.config_class(**settings))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.network(input_ids=tokens, attention_mask=mask)[0]


def eva02() -> nn.Module:
    """Wrapped, since the exporter would pass its optional arguments as tensors."""
    return nn.Sequential(from_timm("eva02_small_patch14_224"))


def llama() -> nn.Module:
    """Six layers of SmolLM's size, with rotary embeddings and shared heads."""
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return TextModel(
        "LlamaModel", hidden_size=576, intermediate_size=1536, num_hidden_layers=6, use_cache=False, **heads
    )


def deberta() -> nn.Module:
    """Four layers of DeBERTa-v3-base."""
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": 30000}
    positions = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
    return TextModel("DebertaV2Model", num_hidden_layers=4, share_att_key=True, **sizes, **positions)


def text(length: int) -> Callable[[int], Inputs]:
    return lambda batch: (torch.randint(5, 1000, (batch, length)), torch.ones(batch, length, dtype=torch.int64))


# As in zoo.py.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs], float | None]] = {
    "regnety_016": (partial(from_timm, "regnety_016"), noise(3, 224, 224), None),
    "eva02_s": (eva02, noise(3, 224, 224), None),
    "coatnet_0": (partial(from_timm, "coatnet_0_rw_224"), noise(3, 224, 224), None),
    "mobilevit_s": (partial(from_timm, "mobilevit_s"), noise(3, 256, 256), None),
    "xcit_t": (partial(from_timm, "xcit_tiny_12_p16_224"), noise(3, 224, 224), None),
    "llama": (llama, text(512), None),
    "deberta": (deberta, text(256), None),
}
