"""Finds the GPU compiler that the `cuda` extra installs."""

import os
import sys
from pathlib import Path


def use_packaged_nvrtc() -> None:
    """Points the library at NVIDIA's wheel, if there is one and the user has not chosen another NVRTC."""
    if "INGOT_NVRTC" in os.environ:
        return
    for folder in sys.path:
        # The wheels of CUDA 13 use nvidia/cu13, and those of CUDA 12 nvidia/cuda_nvrtc.
        found = sorted(Path(folder, "nvidia").glob("*/lib/libnvrtc.so.*"), key=lambda path: path.name)
        if found:
            os.environ["INGOT_NVRTC"] = str(found[-1].absolute())
            return
