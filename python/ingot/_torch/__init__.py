"""A backend for `torch.compile`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.aot_autograd import aot_export_module
from torch._guards import detect_fake_mode
from torch.fx.passes.split_module import split_module

from .. import _core
from .part import Part, say_once
from .program import is_portable, target_name

# Without it, Dynamo cuts the graph at each recurrent layer and leaves that to PyTorch.
torch._dynamo.config.allow_rnn = True


class Untaken(Exception):
    """The whole graph stays in PyTorch."""


def backend(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` may hold `precision` and `threads`, as for `ingot.Context`."""
    if unknown := set(options or ()) - {"precision", "threads"}:
        raise TypeError(f"Ingot's backend has no option {', '.join(sorted(unknown))}")
    try:
        traced = _trace(module, example_inputs)
    except Untaken as reason:
        say_once(f"this graph stays in PyTorch, since {reason}")
        return module.forward
    placeholders = traced.graph.find_nodes(op="placeholder")
    weights = {node for node, given in zip(placeholders, example_inputs, strict=True) if _is_weight(given)}
    return _split(traced, weights | set(traced.graph.find_nodes(op="get_attr")), options or {})


def _is_weight(given: object) -> bool:
    """Dynamo marks the tensors that modules hold."""
    return isinstance(given, torch.nn.Parameter) or getattr(given, "_dynamo_static_input_type", None) is not None


def _trace(module: fx.GraphModule, example_inputs: Sequence[Any]) -> fx.GraphModule:
    """The same in ATen's operators, none of them in place, and with whole layers left whole."""
    tensors = [each for each in example_inputs if isinstance(each, torch.Tensor)]
    turns_on_gradients = any(node.target is torch._C._set_grad_enabled and node.args[0] for node in module.graph.nodes)
    if (torch.is_grad_enabled() or turns_on_gradients) and any(each.requires_grad for each in tensors):
        raise Untaken("it needs gradients; call it under torch.no_grad() or torch.inference_mode()")
    if torch._C._is_any_autocast_enabled():
        raise Untaken("autocast is on; give options={'precision': 'fp16'} instead")
    if any(type(each) not in (torch.Tensor, torch.nn.Parameter) or each.layout != torch.strided for each in tensors):
        raise Untaken("it takes tensors of a special kind")
    fakes = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    try:
        with detect_fake_mode(fakes), torch.no_grad():
            traced, signature = aot_export_module(module, fakes, trace_joint=False, pre_dispatch=True)
    except Exception as error:
        raise Untaken(f"PyTorch cannot trace it: {str(error).partition(chr(10))[0]}") from error
    if signature.user_inputs_to_mutate or signature.buffers_to_mutate or signature.parameters or signature.buffers:
        raise Untaken("it changes its inputs or buffers in place; is the module in training mode?")
    for node in traced.graph.nodes:
        name = str(node.target)
        if "as_strided" in name or ("_enter_autocast" in name and node.args[2]):
            raise Untaken(f"it uses {name}")
    return traced


def _is_view(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    schema = getattr(source.target, "_schema", None)
    return schema is not None and any(result.alias_info for result in schema.returns)


def _returned_views(graph: fx.Graph) -> set[fx.Node]:
    """Those that share memory with an input or another output, which the caller may go on to change."""
    chains: dict[fx.Node, list[list[fx.Node]]] = {}
    for node in graph.output_node().all_input_nodes:
        chain = []
        while _is_view(node):
            chain.append(node)
            node = node.args[0]
        chains.setdefault(node, []).append(chain)
    return {
        node
        for base, each in chains.items()
        if base.op != "call_function" or len(each) > 1
        for chain in each
        for node in chain
    }


def _is_taken(node: fx.Node, taken: set[fx.Node]) -> bool:
    if node.target is operator.getitem:
        return node.args[0] in taken
    return _core._is_torch_operator_supported(target_name(node)) and is_portable(node)


def _split(traced: fx.GraphModule, weights: set[fx.Node], options: Mapping[str, Any]) -> Callable[..., Any]:
    """Each run of operators that Ingot takes becomes a `Part`."""
    for node in reversed(traced.graph.nodes):
        if (
            any(word in str(node.target) for word in ("_assert_tensor_metadata", "_autocast", "_set_grad_enabled"))
            and not node.users
        ):
            traced.graph.erase_node(node)
    views = _returned_views(traced.graph)
    taken: set[fx.Node] = set()
    numbers: dict[fx.Node, int] = {}  # Even for Ingot's parts.
    left, number = set(), 0
    for node in traced.graph.nodes:
        if node.op in ("placeholder", "get_attr", "output"):
            continue
        if node not in views and _is_taken(node, taken):
            taken.add(node)
        elif node not in views and node.target is not operator.getitem:
            left.add(str(node.target))
        number += number % 2 == (node in taken)
        numbers[node] = numbers[node.args[0]] if node.target is operator.getitem and node.args[0] in taken else number
    if left:
        say_once(f"these operators stay in PyTorch: {', '.join(sorted(left))}")

    weight_names = {node.name for node in weights}
    split = split_module(traced, traced, numbers.__getitem__, keep_original_order=True, keep_original_node_name=True)
    for name, child in list(split.named_children()):
        if name.startswith("submod_") and int(name.removeprefix("submod_")) % 2 == 0:
            setattr(split, name, Part(child, weight_names, options))

    def run(*inputs: Any) -> Any:
        with torch.no_grad():
            return split.forward(*inputs)

    return torch._dynamo.disable(run)
