"""Times a Python call of a network that does next to nothing. The whole call bounds what Python adds to any run."""

import statistics
import timeit

import numpy as np

import ingot


def main() -> None:
    graph = ingot.Graph()
    graph.output("y", ingot.ops.relu(graph.input("x", [1, 4])))
    model = ingot.Context(ingot.Engine(graph), threads=1)
    inputs = {"x": np.ones((1, 4), np.float32)}
    out = {"y": np.empty((1, 4), np.float32)}
    for name, call in [("new outputs", lambda: model.run(inputs)), ("given outputs", lambda: model.run(inputs, out))]:
        print(f"{name}: {statistics.median(timeit.repeat(call, number=1000, repeat=200)) * 1000:.2f} µs a call")


if __name__ == "__main__":
    main()
