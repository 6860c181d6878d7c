"""Times one step of a Loop of 1,000 small dense layers, with a fixed count and with a computed condition."""

import argparse
import statistics
import tempfile
import time

import numpy as np
import onnx
from onnx import numpy_helper, parser

import ingot

STEPS, WIDTH = 1000, 128
LOOP = f"""
<ir_version: 8, opset_import: ["": 17]>
loop (float[1, {WIDTH}] x) => (float[1, {WIDTH}] y)
<int64 steps = {{{STEPS}}}, bool yes = {{1}}, float bound = {{2}}> {{
    y = Loop(steps, yes, x) <body = step (int64 i, bool going, float[1, {WIDTH}] a) => (bool on, float[1, {WIDTH}] b) {{
        product = MatMul(a, weights)
        shifted = Add(product, x)
        b = Tanh(shifted)
        CONDITION
    }}>
}}
"""
CONDITIONS = {
    "counted": "on = Identity(going)",
    "conditional": "top = ReduceMax<keepdims = 0>(b) on = Less(top, bound)",
}


def measure(condition: str, device: str, precision: str) -> str:
    draw = np.random.default_rng(0)
    weights, x = draw.normal(0, 0.5 / WIDTH**0.5, (WIDTH, WIDTH)).astype("f"), draw.normal(size=(1, WIDTH)).astype("f")
    model: onnx.ModelProto = parser.parse_model(LOOP.replace("CONDITION", condition))
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        context = ingot.load(file.name, device, precision)
    want = x
    for _ in range(STEPS):
        want = np.tanh(want @ weights + x)
    times = []
    for _ in range(20):
        start = time.perf_counter()
        got = context.run({"x": x})["y"]
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e6 / STEPS:.2f} microseconds a step, error {np.abs(got - want).max():.0e}"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--precision", default="fp32")
    options = arguments.parse_args()
    for name, condition in CONDITIONS.items():
        print(f"{name}: {measure(condition, options.device, options.precision)}")


if __name__ == "__main__":
    main()
