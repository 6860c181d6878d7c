"""What every peer does, inside its worker."""

from __future__ import annotations

import statistics
import time
from abc import ABC, abstractmethod

import numpy as np


class Peer(ABC):
    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def outputs(self) -> list[np.ndarray]:
        """Runs once."""

    def timed_run(self) -> float:
        """Runs once, and returns the milliseconds."""
        start = time.perf_counter()
        self.outputs()
        return 1000 * (time.perf_counter() - start)

    def median_ms(self, seconds: float) -> float:
        """After the same warm-up, and with the same least number of runs, as `ingot bench`."""
        self._times(0.15 * seconds, 1)
        return statistics.median(self._times(seconds, 3))

    def _times(self, seconds: float, least: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            times.append(self.timed_run())
        return times
