"""PyTorch on the GPU, with cuDNN autotuned and the whole network replayed as one CUDA graph.

Modes: eager (channels last), nchw (eager, channels first), compile (torch.compile with frozen weights), and fused
(cuDNN's convolution + bias + add + ReLU kernels, with torch.compile for the rest).
"""

from __future__ import annotations

import fcntl
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import zoo
from cases import Case
from peer import Peer


@torch.library.custom_op("peer::conv_relu", mutates_args=())
def conv_relu(
    x: Tensor, w: Tensor, b: Tensor, z: Tensor | None, s: list[int], p: list[int], d: list[int], g: int
) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    if z is None:
        return torch.cudnn_convolution_relu(x, w, b, s, p, d, g)
    return torch.cudnn_convolution_add_relu(x, w, z, 1, b, s, p, d, g)


@conv_relu.register_fake
def _(x: Tensor, w: Tensor, b: Tensor, z: Tensor | None, s: list[int], p: list[int], d: list[int], g: int) -> Tensor:
    return torch.conv2d(x, w, b, s, p, d, g).contiguous(memory_format=torch.channels_last)


class ConvRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        c = self.conv
        return conv_relu(x, c.weight, c.bias, z, list(c.stride), list(c.padding), list(c.dilation), c.groups)


def fuse(model: Any) -> nn.Module:
    """Puts cuDNN's fused kernel in place of each convolution that a ReLU follows, with or without a residual."""
    for seq in [m for m in model.modules() if isinstance(m, nn.Sequential)]:
        for i in range(len(seq) - 1):
            if isinstance(layer := seq[i], nn.Conv2d) and type(seq[i + 1]) is nn.ReLU:
                seq[i], seq[i + 1] = ConvRelu(layer), nn.Identity()
    if not isinstance(model, torch.fx.GraphModule):
        return model
    kinds = dict(model.named_modules())
    for relu in [n for n in model.graph.nodes if isinstance(kinds.get(n.target), nn.ReLU)]:
        before = relu.args[0]
        conv, *skip = before.args if before.target is operator.add else (before,)
        model.add_submodule(f"{conv.name}_fused", ConvRelu(kinds[conv.target]))
        with model.graph.inserting_after(relu):
            relu.replace_all_uses_with(model.graph.call_module(f"{conv.name}_fused", (conv.args[0], *skip)))
    model.graph.eliminate_dead_code()
    model.recompile()
    return model


def compiled(model: nn.Module, before_running: Callable[[], None]) -> Any:
    """`before_running` is called once the code is generated, just before its kernels tune themselves."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        code = compile_fx(graph, inputs)
        before_running()
        return code

    config.freezing = True
    return torch.compile(model, dynamic=False, backend=backend)


class PyTorch(Peer):
    def __init__(self, mode: str, case: Case) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(case.precision, torch.float32)
        layouts = {} if mode == "nchw" else {4: torch.channels_last, 5: torch.channels_last_3d}

        def placed(x: Tensor) -> Tensor:
            layout = layouts.get(x.ndim, torch.contiguous_format)
            return x.to("cuda", dtype).contiguous(memory_format=layout) if x.is_floating_point() else x.cuda()

        model: Any = zoo.make_model(case.network)
        layout = layouts.get(max(weight.ndim for weight in model.parameters()), torch.preserve_format)
        model.to("cuda", dtype, memory_format=layout)
        self._inputs = [placed(x) for x in zoo.make_inputs(case.network, case.batch)]
        # Peers compile side by side, but cuDNN and Triton choose kernels by timing them, which needs the GPU alone.
        with (case.cache / "gpu.lock").open("w") as lock, torch.no_grad():
            if mode in ("compile", "fused"):
                model = compiled(fuse(model) if mode == "fused" else model, lambda: fcntl.flock(lock, fcntl.LOCK_EX))
            else:
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._model = model  # The graph reads its weights.
            self._capture()
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _capture(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self._model(*self._inputs)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._outputs = zoo.as_outputs(self._model(*self._inputs))
        self._events = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def version(self) -> str:
        return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"

    def outputs(self) -> list[np.ndarray]:
        self._graph.replay()
        return [y.float().cpu().numpy() for y in self._outputs]

    def timed_run(self) -> float:
        start, end = self._events
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)
