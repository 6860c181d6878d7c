"""Importing this registers `torch.compile(module, backend="ingot")`. An installed package needs no import."""

from torch._dynamo.backends import registry

from ._torch import backend

__all__ = ["backend"]

if "ingot" not in registry._COMPILER_FNS:
    registry.register_backend(backend, name="ingot")
