"""Times attention alone on the GPU in FP16, beside the fastest of PyTorch's kernels, and compares their results."""

import math
import sys
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import ingot
from gpu_sweep import is_close, least_microseconds

LAYERS = 6  # As in a network, they share one mask.
DEPTH = 64
# The batch, heads and length, and the keys that are not padding.
CASES = {
    "DINOv2": (8, 6, 1370, 1370),
    "BERT": (32, 12, 384, 384),
    "BERT, half of it padding": (32, 12, 384, 192),
}


def layers_in_ingot(inputs: dict[str, torch.Tensor]) -> ingot.Context:
    graph = ingot.Graph()
    x, *others = (graph.input(name, list(tensor.shape), "float16") for name, tensor in inputs.items())
    for _ in range(LAYERS):
        (x,) = graph.add("Attention", [x, *others], scale=1 / math.sqrt(DEPTH))
    graph.output("y", x)
    return ingot.Context(ingot.Engine(graph, precision="fp16"), "cuda", allow_fallback=False)


def layers_in_pytorch(inputs: dict[str, torch.Tensor], backend: SDPBackend) -> Callable[[], torch.Tensor]:
    def run() -> torch.Tensor:
        x, keys, values, *bias = inputs.values()
        with sdpa_kernel(backend):
            for _ in range(LAYERS):
                x = torch.nn.functional.scaled_dot_product_attention(x, keys, values, bias[0] if bias else None)
        return x

    return run


def measure(name: str, batch: int, heads: int, length: int, kept: int) -> bool:
    inputs = {part: torch.randn(batch, heads, length, DEPTH, device="cuda").half() for part in "qkv"}
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
    if name.startswith("BERT"):
        inputs["bias"] = torch.zeros(batch, 1, 1, length, device="cuda").half()
        inputs["bias"][..., kept:] = -math.inf
        backends[1] = SDPBackend.EFFICIENT_ATTENTION
    context = layers_in_ingot(inputs)
    outputs = context.enqueue(inputs)
    peers = [layers_in_pytorch(inputs, backend) for backend in backends]
    is_right = is_close(outputs["y"].cpu().numpy(), peers[1]().cpu().numpy())
    own = least_microseconds(lambda: context.enqueue(inputs, outputs), True) / LAYERS
    theirs = min(least_microseconds(peer, True) for peer in peers) / LAYERS
    teraflops = 4e-6 * batch * heads * length * kept * DEPTH / own
    print(f"{name}: {own:.1f} µs, {teraflops:.0f} TFLOP/s; PyTorch {theirs:.1f} µs{'' if is_right else '; WRONG'}")
    return is_right


if __name__ == "__main__":
    results = [measure(name, *sizes) for name, sizes in CASES.items()]
    sys.exit(0 if all(results) else 1)
