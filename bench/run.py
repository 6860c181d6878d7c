#!/usr/bin/env python3
"""Times networks in Ingot and its peers, alternating in one run, and checks every output against a reference.

    bench/run.py                                   the six main networks on the CPU
    bench/run.py --device cuda main further        two suites on the GPU, in FP16
    bench/run.py --device cuda resnet50:1,64:fp16,int8 --peers none --profile --json out.json

Exits 1 if Ingot fails a case or its outputs are off.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from cases import BENCH, PRECISIONS, SUITES, Case, parse_cases
from contenders import CPU_PEERS, GPU_PEERS, Contender, Ingot, Settings, peer_names, run_ingot, start_contenders
from export import is_exported
from worker import Worker

# Relative L2 from FP32. TF32 has FP16's mantissa; seeded weights lose far more to 8 bits than trained ones do.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2, "int8": 0.2}
STARTED = time.monotonic()

Row = dict[str, Any]


def note(text: str) -> None:
    print(f"[{time.monotonic() - STARTED:4.0f} s] {text}", file=sys.stderr, flush=True)


def export_in_worker(cases: list[Case], settings: Settings) -> None:
    if all(is_exported(case, settings.device) for case in cases):
        return
    environment = {"OMP_NUM_THREADS": "2"}
    with closing(Worker("export", "export_network", cases, settings.device, environment=environment)) as worker:
        worker.wait_until_ready(settings.timeout)
    note(f"exported {cases[0].network}")


def attempt(contender: Contender, step: Callable[[], object]) -> None:
    """A contender that fails a step takes no further part."""
    try:
        if "failure" not in contender.result:
            step()
    except RuntimeError as error:
        contender.result["failure"] = str(error)
        note(f"{contender.case} {contender.name} failed: {error}")


def prepare_all(contenders: list[Contender], settings: Settings) -> None:
    """Exports, builds and compiles side by side. Tuning needs the device alone, so it waits for the rest."""
    cases = list(dict.fromkeys(contender.case for contender in contenders))
    tuned = [each for each in contenders if isinstance(each, Ingot) and "--tune" in settings.ingot_flags]
    with ThreadPoolExecutor(len(contenders) + len(cases)) as pool:
        exports: dict[str, Future[None]] = {
            network: pool.submit(export_in_worker, [case for case in cases if case.network == network], settings)
            for network in {case.network for case in cases}
        }

        def prepare(contender: Contender) -> None:
            attempt(contender, exports[contender.case.network].result)
            attempt(contender, contender.prepare)
            if settings.device == "cuda" and "failure" not in contender.result:
                note(f"{contender.case} {contender.name} is ready")

        list(pool.map(prepare, [each for each in contenders if each not in tuned]))
    for contender in tuned:
        prepare(contender)


def race(contenders: list[Contender], rounds: int) -> Row:
    """Each contender's time is its lowest median, since other work on the machine only ever adds time."""

    def one_round(contender: Contender) -> None:
        attempt(contender, lambda: contender.result["rounds_ms"].append(contender.measure()))

    for _ in range(rounds):
        for contender in contenders:
            one_round(contender)
    timed = {each.name: each.result for each in contenders if "failure" not in each.result}
    for result in timed.values():
        result["ms"] = min(result["rounds_ms"])
    case = contenders[0].case
    row: Row = {"network": case.network, "batch": case.batch, "precision": case.precision}
    ours = timed.pop("ingot", None)
    row["correct"] = ours is not None and ours["error"] <= TOLERANCES[case.precision]
    if timed:
        row["peer"] = min(timed, key=lambda name: timed[name]["ms"])
        if ours:
            row["ratio"] = timed[row["peer"]]["ms"] / ours["ms"]
    return row | {"results": {each.name: each.result for each in contenders}}


def print_row(case: Case, row: Row) -> None:
    ours = row["results"]["ingot"]
    line = f"{case!s:28}"
    if "ms" in ours:
        line += f"{ours['ms']:10.4f} ms {1000 * case.batch / ours['ms']:10.0f}/s  error {ours['error']:.1e}"
    line += f"  {row['ratio']:5.2f}x" if "ratio" in row else ""
    for name, result in list(row["results"].items())[1:]:
        line += f"  {name} " + (f"{result['ms']:.4f} ms ({result['error']:.0e})" if "ms" in result else "failed")
    print(line + ("" if row["correct"] else "  WRONG" if "ms" in ours else "  FAILED"), flush=True)
    for layer in ours.get("layers", []):
        speed = f"{layer['ms']:10.4f} ms {layer['gflops_per_second']:9.0f} GFLOP/s"
        print(f"    {speed}  {layer['kernel']}  {layer['operators']}  {layer['shape']}", flush=True)


def waves(cases: list[Case], settings: Settings) -> Iterator[list[Case]]:
    """Groups of cases that are prepared together, with about `jobs` peers in each."""
    wave: list[Case] = []
    for case in cases:
        if wave and sum(max(len(peer_names(each, settings)), 1) for each in [*wave, case]) > settings.jobs:
            yield wave
            wave = []
        wave.append(case)
    yield wave


def benchmark(cases: list[Case], settings: Settings) -> Iterator[Row]:
    for wave in waves(cases, settings):
        with ExitStack() as stack:
            fields = [
                [stack.enter_context(closing(each)) for each in start_contenders(case, settings)] for case in wave
            ]
            prepare_all([contender for field in fields for contender in field], settings)
            for case, field in zip(wave, fields, strict=True):
                row = race(field, settings.rounds)
                print_row(case, row)
                yield row


def parse_arguments() -> tuple[list[Case], Settings, Path | None]:
    suites = "\n".join(f"  {device:5}{name:14}{specs}" for device in SUITES for name, specs in SUITES[device].items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"suites:\n{suites}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", default=["main"], help="a suite, 'all', or NETWORK[:BATCHES[:PRECISIONS]]")
    add("--device", choices=list(SUITES), default="cpu")
    add("--precision", choices=PRECISIONS, help="for cases that name none (fp32 on the CPU, fp16 on the GPU)")
    add("--threads", type=int, default=2, help="CPU threads for every engine (2)")
    add("--peers", default="likely", help=f"likely (default), all, none, or some of {','.join(CPU_PEERS + GPU_PEERS)}")
    add("--rounds", type=int, help="turns that each engine gets (3 on the CPU, 2 on the GPU)")
    add("--seconds", type=float, help="the length of a turn (1 on the CPU, 0.25 on the GPU)")
    add("--jobs", type=int, help="peers that are prepared at once (2 on the CPU, 1.5 per core on the GPU)")
    add("--timeout", type=float, default=240, help="seconds for any export, build, compilation or turn (240)")
    add("--ingot", type=Path, default=os.environ.get("INGOT_BIN", BENCH.parent / "build/bin/ingot"))
    add("--ingot-flags", default="", help="more flags for ingot build, as in --ingot-flags=--tune")
    add("--profile", action="store_true", help="also show Ingot's time for each layer")
    add("--cache", type=Path, default=BENCH.parent / "build/bench", help="where exported models are kept")
    add("--json", type=Path, help="write the results here, after every row")
    given = parser.parse_intermixed_args()
    on_gpu = given.device == "cuda"
    peers = given.peers.split(",")
    if unknown := set(peers) - {"likely", "all", "none", *(GPU_PEERS if on_gpu else CPU_PEERS)}:
        parser.error(f"there is no peer {', '.join(unknown)} on {given.device}")
    try:
        cases = parse_cases(given.cases, given.device, given.precision or ("fp16" if on_gpu else "fp32"), given.cache)
    except ValueError as error:
        parser.error(str(error))
    given.cache.mkdir(parents=True, exist_ok=True)
    settings = Settings(
        ingot=given.ingot,
        ingot_flags=shlex.split(given.ingot_flags),
        device=given.device,
        threads=given.threads,
        peers=peers,
        rounds=given.rounds or (2 if on_gpu else 3),
        seconds=given.seconds or (0.25 if on_gpu else 1),
        jobs=given.jobs or (len(os.sched_getaffinity(0)) * 3 // 2 if on_gpu else 2),
        timeout=given.timeout,
        profile=given.profile,
    )
    return cases, settings, given.json


def main() -> int:
    cases, settings, json_path = parse_arguments()
    try:
        devices = [
            each for each in json.loads(run_ingot(settings, "devices", "--json")) if settings.device in each["device"]
        ]
    except RuntimeError as error:
        sys.exit(f"cannot run {settings.ingot}: {error}")
    if not devices:
        sys.exit(f"{settings.ingot} finds no {settings.device} device")
    rows: list[Row] = []
    report = {"device": devices[0], "threads": settings.threads, "ingot_flags": settings.ingot_flags, "rows": rows}
    print(f"{devices[0]['name']}: Ingot's time, items per second and error, its speed over the fastest peer, the peers")
    for row in benchmark(cases, settings):
        rows.append(row)
        if json_path:
            json_path.write_text(json.dumps(report, indent=1) + "\n")
    note("done")
    return 0 if all(row["correct"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
