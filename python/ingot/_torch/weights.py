"""An engine holds copies of its weights, so each call must know whether PyTorch's have changed.

A tensor's version misses writes through `.data`. So its storage is marked copy-on-write, with no second owner: any
write takes the mark off, and copies nothing. Memory that NumPy or a mapped file can also reach is compared instead.
"""

import itertools
from collections.abc import Sequence

import torch
from torch.utils.weak import WeakIdKeyDictionary

_serials = itertools.count()
_markings = WeakIdKeyDictionary()  # By storage: the serial number of its latest marking.
_is_marked = torch._C._is_cow_tensor


def address_of(tensor: torch.Tensor) -> int:
    """`data_ptr` would count as a write."""
    return torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()


def _mark(tensor: torch.Tensor) -> int | None:
    storage = tensor.untyped_storage()
    if not storage.resizable():
        return None
    if not _is_marked(tensor) or storage not in _markings:
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # Its memory has an owner of its own, such as another process.
            return None
        _markings[storage] = next(_serials)
    return _markings[storage]


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """In words if it can be, which compare faster. Unlike floats, NaNs among them are equal."""
    raw = tensor.detach().contiguous().reshape(-1).view(torch.uint8)
    return raw.view(torch.int64) if raw.numel() % 8 == 0 and raw.storage_offset() % 8 == 0 else raw


class Snapshot:
    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._serials = [_mark(weight) for weight in weights]
        self._copies = [
            _as_bytes(weight).clone() if serial is None else None
            for weight, serial in zip(weights, self._serials, strict=True)
        ]

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return all(
            _is_marked(weight) and _markings.get(weight.untyped_storage()) == serial
            if copy is None
            else torch.equal(_as_bytes(weight), copy)
            for weight, serial, copy in zip(weights, self._serials, self._copies, strict=True)
        )
