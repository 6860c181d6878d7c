"""An FX graph of ATen operators as the JSON of `torch.export`, which Ingot's importer reads."""

import json
import math
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import fx

_TYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
}


def target_name(node: fx.Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload):
        return f"torch.ops.{node.target}"
    return f"{getattr(node.target, '__module__', '')}.{getattr(node.target, '__name__', '')}"


def is_portable(node: fx.Node) -> bool:
    """Whether its tensors are of Ingot's types, and all on one of its devices."""
    values = torch.utils._pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    devices = {tensor.device.type for tensor in tensors}
    are_sizes = all(isinstance(value, torch.Tensor | torch.SymInt | int | None) for value in values)
    return (
        are_sizes
        and len(devices) <= 1
        and devices <= {"cpu", "cuda"}
        and all(tensor.dtype in _TYPE_CODES for tensor in tensors)
    )


def _real(number: float) -> float | str:
    return number if math.isfinite(number) else json.dumps(number)


def _argument(value: Any) -> dict[str, Any]:
    if isinstance(value, fx.Node):
        is_tensor = isinstance(value.meta.get("val"), torch.Tensor)
        return {"as_tensor": {"name": value.name}} if is_tensor else {"as_sym_int": {"as_name": value.name}}
    if isinstance(value, list | tuple):
        parts = [_argument(each) for each in value]
        if any("as_float" in part for part in parts):
            return {"as_floats": [_real(each) for each in value]}
        if any("as_tensor" in part for part in parts):
            return {"as_optional_tensors": parts}
        return {"as_sym_ints": [part.get("as_sym_int", part) for part in parts]}
    for kind, key in ((bool, "as_bool"), (int, "as_int"), (str, "as_string")):
        if isinstance(value, kind):
            return {key: value}
    # Types, devices and layouts are left out: the results declare theirs.
    return {"as_float": _real(value)} if isinstance(value, float) else {"as_none": True}


def _node(node: fx.Node) -> dict[str, Any]:
    names = [each.name for each in node.target._schema.arguments] if hasattr(node.target, "_schema") else ["a", "b"]
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    outputs = [_argument(node)]
    if isinstance(node.meta.get("val"), list | tuple):
        outputs = [_argument(None)] * len(node.meta["val"])
        for user in node.users:
            outputs[user.args[1]] = _argument(user)
        # The type of the first result is asked for, even if nothing reads it.
        outputs[0] = {"as_tensor": {"name": node.name}} if "as_none" in outputs[0] else outputs[0]
    return {
        "target": target_name(node),
        "inputs": [{"name": name, "arg": _argument(value)} for name, value in arguments.items()],
        "outputs": outputs,
    }


def _declared(value: torch.Tensor) -> dict[str, Any]:
    return {
        "dtype": _TYPE_CODES[value.dtype],
        "sizes": [{"as_int": size if isinstance(size, int) else -1} for size in value.shape],
    }


def sizes_of_inputs(graph: fx.Graph) -> dict[fx.Node, tuple[fx.Node, int]]:
    """Each input that is a number, and also the size of an axis of another."""
    inputs = {node: node.meta["val"] for node in graph.find_nodes(op="placeholder")}
    axes = {
        str(size): (node, axis)
        for node, value in inputs.items()
        if isinstance(value, torch.Tensor)
        for axis, size in enumerate(value.shape)
    }
    return {
        node: axes[str(value)]
        for node, value in inputs.items()
        if isinstance(value, torch.SymInt) and str(value) in axes
    }


def as_program(graph: fx.Graph, weights: Collection[str]) -> str:
    sizes = sizes_of_inputs(graph)
    nodes = [
        {
            "target": "torch.ops.aten.sym_size.int",
            "inputs": [{"name": "self", "arg": _argument(tensor)}, {"name": "dim", "arg": _argument(axis)}],
            "outputs": [_argument(node)],
        }
        for node, (tensor, axis) in sizes.items()
    ]
    nodes += [_node(node) for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem]
    inputs = [
        {"parameter": {"arg": {"name": node.name}, "parameter_name": node.name}}
        if node.name in weights
        else {"user_input": {"arg": _argument(node)}}
        for node in graph.find_nodes(op="placeholder")
        if node not in sizes
    ]
    outputs = [_argument(node) for node in torch.utils._pytree.tree_leaves(graph.output_node().args)]
    values = {
        node.name: next(iter(torch.utils._pytree.tree_leaves(node.meta.get("val"))), None) for node in graph.nodes
    }
    declared = {name: _declared(value) for name, value in values.items() if isinstance(value, torch.Tensor)}
    signature = {"input_specs": inputs, "output_specs": [{"user_output": {"arg": each}} for each in outputs]}
    return json.dumps(
        {
            "graph_module": {
                "graph": {"nodes": nodes, "outputs": outputs, "tensor_values": declared},
                "signature": signature,
            }
        }
    )
