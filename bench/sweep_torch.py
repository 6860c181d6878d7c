"""The sweep's operators as a user of PyTorch would call them. Each maker takes a node's attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F

Function = Callable[..., Any]
Settings = dict[str, Any]

PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
TYPES = {
    1: torch.float32,
    2: torch.uint8,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
}
PLAIN: dict[str, Function] = {
    "And": torch.logical_and,
    "BatchNormalization": lambda x, s, b, m, v: F.batch_norm(x, m, v, s, b),
    "BitwiseAnd": torch.bitwise_and,
    "Compress": lambda x, c: x[c],
    "CumSum": torch.cumsum,
    "DepthToSpace": lambda x: F.pixel_shuffle(x, 2),
    "DFT": lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(shape).contiguous(),
    "GatherND": lambda x, i: x[i.unbind(-1)],
    "GlobalAveragePool": lambda x: F.adaptive_avg_pool3d(x, 1),
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "InstanceNormalization": lambda x, s, b: F.instance_norm(x, weight=s, bias=b),
    "LayerNormalization": lambda x, s, b: F.layer_norm(x, s.shape, s, b),
    "LeakyRelu": F.leaky_relu,
    "Max": torch.maximum,
    "Mod": torch.fmod,
    "NonZero": lambda x: x.nonzero().T,
    "Not": torch.logical_not,
    "OneHot": lambda i, depth, _: F.one_hot(i, depth).float(),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True),
    "ReduceLogSumExp": partial(torch.logsumexp, keepdim=True),
    "ReduceMax": partial(torch.amax, keepdim=True),
    "ReduceMean": partial(torch.mean, keepdim=True),
    "ReduceSum": partial(torch.sum, keepdim=True),
    "ScatterND": lambda x, i, updates: x.index_put(i.unbind(-1), updates),
    "Slice": lambda x, b, e, _, steps: x[..., b[0] : e[0] : steps[0]].contiguous(),
    "SpaceToDepth": lambda x: F.pixel_unshuffle(x, 2).unflatten(1, (-1, 4)).transpose(1, 2).flatten(1, 2),
    "STFT": lambda x, hop, w: torch.view_as_real(
        torch.stft(x[..., 0], len(w), hop, window=w, center=False, return_complex=True).mT
    ),
    "TopK": lambda x, k: x.topk(k[0]),
    "Trilu": torch.triu,
}


def window(settings: Settings, axes: int) -> Settings:
    return {"stride": settings.get("strides", [1] * axes), "padding": settings.get("pads", [0] * axes)[:axes]}


def convolution(name: str, settings: Settings) -> Function:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        more = {"dilation": settings.get("dilations", 1), "groups": settings.get("group", 1)}
        return getattr(F, f"{name}{x.ndim - 2}d")(x, w, **window(settings, x.ndim - 2), **more)

    return convolve


def pool(name: str, settings: Settings, **more: bool) -> Function:
    kernel = settings["kernel_shape"]
    return partial(getattr(F, f"{name}{len(kernel)}d"), kernel_size=kernel, **window(settings, len(kernel)), **more)


def resize(settings: Settings) -> Function:
    def interpolate(x: Tensor, _: None, scales: Tensor) -> Tensor:
        mode = settings["mode"] if settings["mode"] == "nearest" else ["bi", "tri"][x.ndim - 4] + settings["mode"]
        return F.interpolate(x, scale_factor=2, mode=mode)

    return interpolate


def recurrent(name: str, settings: Settings) -> Function:
    """cuDNN has no clipping, and always resets after the product."""
    if "clip" in settings or (name == "GRU" and not settings.get("linear_before_reset")):
        raise NotImplementedError
    order = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}[name]
    width = settings["hidden_size"]
    layers: list[torch.nn.Module] = []

    def run(x: Tensor, w: Tensor, r: Tensor) -> Tensor:
        if not layers:
            layer = getattr(torch.nn, name)(width, width, bias=False, bidirectional=len(w) == 2).to(x.device)
            for parameter, given in zip(layer.parameters(), torch.stack([w, r], 1).flatten(0, 1), strict=True):
                parameter.copy_(given.unflatten(0, (-1, width))[order].flatten(0, 1))
            layers.append(layer.half() if x.is_cuda else layer)
            layer.flatten_parameters()
        return layers[0](x.half() if x.is_cuda else x)[0].unflatten(2, (len(w), width)).transpose(1, 2)

    return run


def suppress(boxes: Tensor, scores: Tensor, most: list[int], _: Tensor) -> Tensor:
    kept = [torchvision.ops.nms(boxes[0], each, 0.5)[: most[0]] for each in scores[0]]
    return torch.cat([torch.stack([i * 0, i * 0 + label, i], 1) for label, i in enumerate(kept)])


MAKERS: dict[str, Callable[[Settings], Function]] = {
    "ArgMax": lambda s: partial(torch.argmax, dim=s["axis"], keepdim=True),
    "AveragePool": partial(pool, "avg_pool", count_include_pad=False),
    "Cast": lambda s: lambda x: x.to(TYPES[s["to"]]),
    "Concat": lambda s: lambda *parts: torch.cat(parts, s["axis"]),
    "Conv": partial(convolution, "conv"),
    "ConvTranspose": partial(convolution, "conv_transpose"),
    "DeformConv": lambda s: lambda x, w, o, _, m: torchvision.ops.deform_conv2d(x, o, w, padding=(1, 1), mask=m),
    "Einsum": lambda s: partial(torch.einsum, s["equation"]),
    "Gather": lambda s: lambda x, i: x.index_select(s.get("axis", 0), i),
    "GatherElements": lambda s: lambda x, i: x.gather(s["axis"], i),
    "GridSample": lambda s: partial(F.grid_sample, mode=s["mode"].replace("lin", "bilin"), align_corners=False),
    "GroupNormalization": lambda s: lambda x, scale, bias: F.group_norm(x, s["num_groups"], scale, bias),
    "LogSoftmax": lambda s: partial(torch.log_softmax, dim=s["axis"]),
    "LpNormalization": lambda s: partial(F.normalize, dim=s["axis"]),
    "LRN": lambda s: partial(F.local_response_norm, size=s["size"]),
    "MaxPool": partial(pool, "max_pool"),
    "NonMaxSuppression": lambda s: suppress,
    "Pad": lambda s: lambda x, p: F.pad(x, [p[3], p[7], p[2], p[6]], s["mode"].replace("edge", "replicate")),
    "Resize": resize,
    "RoiAlign": lambda s: (
        lambda x, r, i: torchvision.ops.roi_align(x, torch.cat([i[:, None], r], 1), 7, 1, s["sampling_ratio"], True)
    ),
    "ScatterElements": lambda s: lambda x, i, updates: x.scatter_add(s["axis"], i, updates),
    "Softmax": lambda s: partial(torch.softmax, dim=s.get("axis", -1)),
    "Transpose": lambda s: lambda x: x.permute(s["perm"]).contiguous(),
    **{name: partial(recurrent, name) for name in ("GRU", "LSTM", "RNN")},
}


def function_of(node: onnx.NodeProto) -> Function:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    settings = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    name = node.op_type
    found = MAKERS[name](settings) if name in MAKERS else PLAIN.get(name)
    found = found or getattr(F, name.lower(), None) or getattr(torch, name.lower(), None)
    if not found:
        raise NotImplementedError
    return found


def in_pytorch(model: onnx.ModelProto, inputs: dict[str, Tensor]) -> Callable[[], Tensor]:
    """Gives the first output. Raises NotImplementedError where PyTorch has nothing that does the same."""
    if len(model.graph.node) > 1:
        raise NotImplementedError
    (node,), device = model.graph.node, next(iter(inputs.values())).device
    function, values = function_of(node), dict[str, Any](inputs)
    for constant in model.graph.initializer:
        tensor = torch.tensor(onnx.numpy_helper.to_array(constant), device=device)
        narrows = tensor.is_cuda and node.op_type in PRODUCTS
        is_parameter = tensor.dtype == torch.int64 or tensor.ndim == 0
        values[constant.name] = tensor.tolist() if is_parameter else tensor.half() if narrows else tensor
    arguments = [values.get(name) for name in node.input]

    def run() -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            result = function(*arguments)
        return result if isinstance(result, Tensor) else result[0]

    return run
