"""Measures ingot-serve on the loopback interface, with binary tensors: a model's start, latency and rate, or a soak."""

import argparse
import asyncio
import contextlib
import json
import random
import re
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import ingot
from ingot.__main__ import PROGRAMS


@contextlib.contextmanager
def serving(model: Path, flags: list[str]) -> Iterator[tuple[subprocess.Popen[str], int]]:
    command = [PROGRAMS / "ingot-serve", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(next(line for line in server.stderr or () if "serving on" in line).rpartition(":")[2])
        finally:
            server.terminate()


def request(model: Path, name: str, array: np.ndarray) -> bytes:
    datatype = array.dtype.name.upper().replace("FLOAT", "FP")
    given = {"name": name, "datatype": datatype, "shape": array.shape, "parameters": {"binary_data_size": array.nbytes}}
    head = json.dumps({"inputs": [given], "parameters": {"binary_data_output": True}})
    lengths = f"Content-Length: {len(head) + array.nbytes}\r\nInference-Header-Content-Length: {len(head)}"
    return f"POST /v2/models/{model.stem}/infer HTTP/1.1\r\n{lengths}\r\n\r\n{head}".encode() + array.tobytes()


def body_length(head: bytes) -> int:
    return int(re.findall(rb"\nContent-Length: (\d+)", head)[0])


def latencies(port: int, message: bytes, count: int) -> list[float]:
    """In milliseconds, of one client that sends each request when the last is answered."""
    times = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for _ in range(count):
            start = time.perf_counter()
            connection.sendall(message)
            head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
            connection.recv(body_length(head) - len(body), socket.MSG_WAITALL)
            times.append((time.perf_counter() - start) * 1e3)
            assert head.startswith(b"HTTP/1.1 200"), body
    return times


async def exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, message: bytes) -> tuple[int, bytes]:
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    return int(head.split()[1]), await reader.readexactly(body_length(head))


async def rate(port: int, message: bytes, clients: int, seconds: float) -> float:
    async def client() -> int:
        streams, count = await asyncio.open_connection("127.0.0.1", port), 0
        while time.perf_counter() < start + seconds:
            count += (await exchange(*streams, message))[0] == 200
        streams[1].close()
        return count

    start = time.perf_counter()
    return sum(await asyncio.gather(*(client() for _ in range(clients)))) / (time.perf_counter() - start)


def rate_in_process(port: int, message: bytes, clients: int) -> float:
    return asyncio.run(rate(port, message, clients, 2))


def measure(model: Path, flags: list[str], clients: int, processes: int, server_flags: list[str]) -> None:
    (port_in,) = ingot.load(model).inputs
    message = request(model, port_in.name, np.ones([max(size, 1) for size in port_in.shape or ()], port_in.dtype))
    start = time.perf_counter()
    with serving(model, flags + server_flags) as (_, port), ProcessPoolExecutor(processes) as pool:
        latencies(port, message, 1)
        print(f"first answer after {time.perf_counter() - start:.2f} s")
        for _ in range(3):
            bench = [PROGRAMS / "ingot", "bench", model, "--json", *flags]
            alone = json.loads(subprocess.run(bench, capture_output=True, check=True).stdout)
            median = statistics.median(latencies(port, message, alone["runs"] // 4))
            served = sum(pool.map(partial(rate_in_process, port, message), [clients] * processes))
            print(f"median {median:.3f} ms, alone {alone['median_ms']:.3f}", end="; ")
            print(f"{served:.1f} a second from {clients * processes} clients, alone {alone['runs_per_second']:.1f}")


async def soak(model: Path, server: subprocess.Popen[str], port: int, requests: int) -> None:
    """The model doubles its input, so each client knows its own answers."""
    counts: Counter[str] = Counter()

    async def client(seed: int) -> None:
        draw, streams = random.Random(seed), await asyncio.open_connection("127.0.0.1", port)
        for number in range(requests // 64):
            x = np.array([[seed, number]], np.float32)
            message = request(model, "x", x)
            status, body = await exchange(*streams, message)
            counts["right" if status == 200 and body.endswith((2 * x).tobytes()) else f"other, status {status}"] += 1
            if draw.random() < 0.02:
                cut = draw.randrange(len(message))
                with socket.create_connection(("127.0.0.1", port)) as dropped:
                    dropped.sendall(draw.choice([message, message[:cut], message[:cut] + b"?" + message[cut + 1 :]]))
                counts["dropped or malformed"] += 1
            if seed == 0 and number % 100 == 0:
                model.touch()
                server.send_signal(signal.SIGHUP)
                counts["reloads"] += 1
            if seed == 0 and number % max(requests // 640, 1) == 0:
                print(*re.findall(r"VmRSS:\s+(.*)", Path(f"/proc/{server.pid}/status").read_text()), end=", ")
        streams[1].close()

    await asyncio.gather(*map(client, range(64)))
    print(dict(counts))
    message = request(model, "x", np.ones((1, 2), np.float32))
    with contextlib.ExitStack() as stalled:
        for _ in range(1000):
            stalled.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(message[:-4])
        print(f"beside 1,000 stalled uploads, the slowest of 100 takes {max(latencies(port, message, 100)):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to ingot-serve and ingot bench.")
    parser.add_argument("model", type=Path, nargs="?", help="one with one input; without it, the soak")
    parser.add_argument("--clients", type=int, default=4, help="in each process")
    parser.add_argument("--processes", type=int, default=1, help="for clients, where one cannot keep up")
    parser.add_argument("--server-flags", default="", help="for ingot-serve alone, as in --server-flags=--replicas=2")
    parser.add_argument("--requests", type=int, default=1_000_000, help="of the soak")
    options, flags = parser.parse_known_args()
    if options.model:
        measure(options.model, flags, options.clients, options.processes, options.server_flags.split())
        return
    graph = ingot.Graph()
    graph.output("y", graph.input("x", [None, 2]) * 2)
    with tempfile.TemporaryDirectory() as folder:
        ingot.Engine(graph).save(model := Path(folder, "twice.ingot"))
        with serving(model, flags) as (server, port):
            asyncio.run(soak(model, server, port, options.requests))


if __name__ == "__main__":
    main()
