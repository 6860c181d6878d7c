"""Shows that building grows linearly: the CPU time of each stage, on graphs of 1,000 and 10,000 nodes.

python bench/scaling.py [--ingot build/bin/ingot] [--nodes 1000 10000] [SHAPE...]

The exit status is 1 if any stage takes more than twice as long per node on the larger graph.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

INPUT_SHAPE = (1, 8, 4, 4)
# A stage that takes less than this on the larger graph is too short to judge.
SHORTEST_SECONDS = 0.1


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, values: np.ndarray) -> str:
        self.weights.append(onnx.numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.3, 0.3, shape).astype(np.float32))

    def conv(self, x: str) -> str:
        return self.add("Conv", x, self.weight(8, 8, 1, 1), self.weight(8))

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, INPUT_SHAPE)
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "scaling", [x], ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


# Each adds about `count` nodes, and returns the outputs.
Network = Callable[[Builder, int], list[str]]


def repeated(block: Callable[[Builder, str], str]) -> Network:
    def build(b: Builder, count: int) -> list[str]:
        x = "x"
        while len(b.nodes) < count:
            x = block(b, x)
        return [x]

    return build


def fan(b: Builder, count: int) -> list[str]:
    return [b.add("Relu", b.conv("x")) for _ in range(count // 2)]


def skips(b: Builder, count: int) -> list[str]:
    """As in a U-Net: every tensor of the first half lives until the second needs it."""
    kept = ["x"]
    for _ in range(count // 3):
        kept.append(b.conv(kept[-1]))
    x = kept.pop()
    while kept:
        x = b.add("Add", b.conv(x), kept.pop())
    return [x]


def shape_arithmetic(b: Builder, x: str) -> str:
    turned = b.add("Transpose", b.add("Softmax", x, axis=1), perm=[0, 1, 3, 2])
    return b.add("Reshape", b.add("Flatten", turned), b.add("Shape", x))


NETWORKS: dict[str, Network] = {
    "chain": repeated(lambda b, x: b.add("Relu", b.conv(x))),
    "residual": repeated(lambda b, x: b.add("Add", b.conv(b.add("Relu", b.conv(x))), x)),
    "wide": lambda b, count: [b.add("Concat", *fan(b, count), axis=1)],
    "summed": lambda b, count: [b.add("Sum", *fan(b, count * 2 // 3))],
    "outputs": fan,
    "skips": skips,
    "constants": repeated(lambda b, x: b.add("Tanh", b.add("Add", x, b.add("Mul", b.weight(4), b.weight(4, 1))))),
    "affine": repeated(lambda b, x: b.add("Add", b.add("Neg", x), b.weight(4))),
    "shapes": repeated(shape_arithmetic),
}


def cpu_seconds(*command: str | Path) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return used() - before


def measure(ingot: str, network: Network, count: int, folder: Path) -> dict[str, float]:
    builder = Builder()
    model, engine, x = folder / "model.onnx", folder / "model.ingot", folder / "x.npy"
    onnx.save(builder.model(network(builder, count)), model)
    np.save(x, builder.random.uniform(-1, 1, INPUT_SHAPE).astype(np.float32))
    stages: dict[str, list[str | Path]] = {
        "ONNX to engine": ["build", model, "-o", engine],
        "load, plan, run": ["run", engine, "-i", x],
        "INT8": ["build", model, "-o", engine, "--precision", "int8", "--calibrate", x],
    }
    return {name: cpu_seconds(ingot, *arguments, "--threads", "1") for name, arguments in stages.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=" ".join(NETWORKS))
    parser.add_argument("--ingot", default="build/bin/ingot")
    parser.add_argument("--nodes", nargs=2, type=int, default=[1000, 10000])
    arguments = parser.parse_args()
    few, many = arguments.nodes
    is_linear = True
    with tempfile.TemporaryDirectory() as folder:
        for shape in arguments.shapes or NETWORKS:
            small, large = (measure(arguments.ingot, NETWORKS[shape], count, Path(folder)) for count in (few, many))
            for stage, seconds in large.items():
                growth = seconds / small[stage]
                is_linear = is_linear and (seconds < SHORTEST_SECONDS or growth <= 2 * many / few)
                print(f"{shape:10} {stage:16} {small[stage]:7.3f} s {seconds:7.3f} s {growth:6.1f}x", flush=True)
    return int(not is_linear)


if __name__ == "__main__":
    raise SystemExit(main())
