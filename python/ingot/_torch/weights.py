"""An engine holds copies of its weights, so each call must know whether PyTorch's have changed.

A tensor's version misses writes through `.data`. So its storage is marked copy-on-write, with no second owner: any
write takes the mark off, and copies nothing. Memory that NumPy or a mapped file can also reach is compared instead.
"""

from collections.abc import Sequence

import torch
from torch.utils.weak import WeakIdKeyDictionary

_latest_serial = 0
_markings = WeakIdKeyDictionary()  # By storage: the serial number of its latest marking.
_is_marked = torch._C._is_cow_tensor


def places_of(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """`data_ptr` would count as a write."""
    return (*map(torch._C._data_address, tensors), *map(torch.Tensor.storage_offset, tensors))


def _mark(tensor: torch.Tensor) -> int | None:
    global _latest_serial
    storage = tensor.untyped_storage()
    if not storage.resizable():
        return None
    if not _is_marked(tensor) or storage not in _markings:
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # Its memory has an owner of its own, such as another process.
            return None
        _markings[storage] = _latest_serial = _latest_serial + 1
    return _markings[storage]


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """In words if it can be, which compare faster. Unlike floats, NaNs among them are equal."""
    raw = tensor.detach().contiguous().reshape(-1).view(torch.uint8)
    return raw.view(torch.int64) if raw.numel() % 8 == 0 and raw.storage_offset() % 8 == 0 else raw


class Snapshot:
    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        serials = [_mark(weight) for weight in weights]
        self._serials = {i: serial for i, serial in enumerate(serials) if serial is not None}
        self._copies = {i: _as_bytes(weights[i]).clone() for i, serial in enumerate(serials) if serial is None}
        self._checked_at = _latest_serial

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        # Another snapshot may have put back a mark that a write took off.
        if self._checked_at != _latest_serial:
            if any(_markings.get(weights[i].untyped_storage()) != serial for i, serial in self._serials.items()):
                return False
            self._checked_at = _latest_serial
        return all(map(_is_marked, map(weights.__getitem__, self._serials))) and all(
            torch.equal(_as_bytes(weights[i]), copy) for i, copy in self._copies.items()
        )
