"""A stretch of a graph that runs on Ingot."""

import functools
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from .. import _core
from .._context import Context
from .._error import Error
from .program import as_program, sizes_of_inputs
from .weights import Snapshot, places_of


@functools.cache
def say_once(message: str) -> None:
    print(f"ingot: {message}", file=sys.stderr)


def _as_input(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.tensor([value])
    return value.detach() if value.requires_grad else value


@dataclass
class _Built:
    context: Context
    snapshot: Snapshot
    output_names: list[str]


class Part(torch.nn.Module):
    """Modules of one class share a graph, so it keeps an engine for each set of weights that it is called with."""

    def __init__(self, module: fx.GraphModule, weights: Collection[str], options: Mapping[str, Any]) -> None:
        super().__init__()
        self._in_pytorch, self._options = module.forward, options
        inputs = module.graph.find_nodes(op="placeholder")
        sizes = sizes_of_inputs(module.graph)
        self._weights = {node.name: i for i, node in enumerate(inputs) if node.name in weights}
        self._inputs = {node.name: i for i, node in enumerate(inputs) if node.name not in weights and node not in sizes}
        returned = module.graph.output_node().args[0]
        self._returns_one = isinstance(returned, fx.Node)
        self._examples = [node.meta["val"] for node in torch.utils._pytree.tree_leaves(returned)]
        tensors = [each for each in self._examples if isinstance(each, torch.Tensor)]
        self._device = tensors[0].device if tensors else None
        self._program = as_program(module.graph, self._weights) if tensors else None
        self._engines: dict[tuple[int, ...], _Built] = {}

    def _build(self, weights: Sequence[torch.Tensor]) -> Context:
        assert self._program and self._device
        # Copies, since handing out a tensor's own memory counts as writing to it.
        copies = {
            name: weight.detach().to("cpu", copy=True).contiguous()
            for name, weight in zip(self._weights, weights, strict=True)
        }
        held = {weight.dtype for weight in weights} if self._device.type == "cuda" else set()
        usual = "bf16" if torch.bfloat16 in held else "fp16" if torch.float16 in held else "fp32"
        engine = _core.Engine(_core._import_torch(self._program, copies), self._options.get("precision", usual))
        return Context(engine, str(self._device), threads=self._options.get("threads", torch.get_num_threads()))

    def _built_for(self, weights: Sequence[torch.Tensor]) -> _Built:
        key = places_of(weights)
        built = self._engines.get(key)
        if built is None or not built.snapshot.is_current(weights):
            self._engines.pop(key, None)
            context = self._build(weights)
            built = self._engines[key] = _Built(context, Snapshot(weights), [port.name for port in context.outputs])
            for storage in [weight.untyped_storage() for weight in weights]:
                weakref.finalize(storage, self._engines.pop, key, None)
        return built

    def _run(self, arguments: Sequence[Any]) -> list[Any]:
        built = self._built_for(list(map(arguments.__getitem__, self._weights.values())))
        context = built.context
        inputs = {name: _as_input(arguments[i]) for name, i in self._inputs.items()}
        # A queued run could not be repeated if FP16 overflowed, nor take shapes from the host.
        is_queued = (
            context.device != "cpu"
            and context.engine.precision == "fp32"
            and all(value.is_cuda for value in inputs.values())
            and inputs
        )
        outputs = context.enqueue(inputs) if is_queued else context.run(inputs)
        arrays = map(outputs.__getitem__, built.output_names)
        return [
            torch.as_tensor(array, dtype=like.dtype, device=like.device)
            if isinstance(like, torch.Tensor)
            else int(array[0])
            for array, like in zip(arrays, self._examples, strict=True)
        ]

    def forward(self, *arguments: Any) -> Any:
        if self._program:
            try:
                results = self._run(arguments)
                return results[0] if self._returns_one else tuple(results)
            except Error as error:
                # If the call itself is at fault, PyTorch raises its own error here.
                results = self._in_pytorch(*arguments)
                self._program = None
                self._engines.clear()
                say_once(f"a part of this graph stays in PyTorch: {error}")
                return results
        return self._in_pytorch(*arguments)
