"""A folder of pictures through Ray Data."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import ray

import ingot

from .predictor import Predictor, Result, Sample, Settings


class PictureWorker:
    """Rows are JSON text both ways, which carries any file name and any model's outputs through Arrow unchanged."""

    def __init__(self, engine: ingot.Engine, settings: Settings) -> None:
        self._predictor = Predictor(engine, settings)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        paths = [json.loads(item) for item in batch["item"]]
        samples: dict[str, Sample] = {}
        results: dict[str, Result | ingot.Error] = {}
        for path in paths:
            try:
                samples[path] = self._predictor.sample_from_picture(ingot.read_picture(path))
            except ingot.Error as error:
                results[path] = error
        results.update(zip(samples, self._predictor.predict(list(samples.values())), strict=True))
        rows = [
            {"path": path, **({"error": str(result)} if isinstance(result := results[path], ingot.Error) else result)}
            for path in paths
        ]
        lines = np.array([json.dumps(row) for row in rows], dtype=object)
        return {"line": lines, "failed": np.array(["error" in row for row in rows])}


def write_predictions(engine: ingot.Engine, settings: Settings, paths: list[str], output: str, workers: int) -> int:
    """Writes one line for each picture, in order, and returns how many are errors.

    Ray runs the share of a lost worker again. Only this process writes, so no picture appears twice.
    """
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    items = [json.dumps(os.path.abspath(path)) for path in paths]
    # Small blocks keep every worker busy and lose little with one; too many would burden the driver.
    blocks = min(-(-len(items) // settings.batch_size), 64 * workers)
    rows = ray.data.from_items(items, override_num_blocks=blocks).map_batches(
        PictureWorker,
        fn_constructor_args=(engine, settings),
        batch_size=settings.batch_size,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
        num_cpus=settings.threads,
        num_gpus=settings.gpus,
    )
    failures = 0
    # A rename would replace a device or pipe instead of writing to it.
    in_place = os.path.exists(output) and not os.path.isfile(output)
    target = os.path.realpath(output)  # A link stays one, as /dev/stdout must.
    written = Path(output if in_place else f"{target}.{os.getpid()}.tmp")
    try:
        with written.open("w") as file:
            for row in rows.iter_rows():
                file.write(row["line"] + "\n")
                failures += bool(row["failed"])
        if not in_place:
            written.replace(target)
    finally:
        if not in_place:
            written.unlink(missing_ok=True)
    return failures
