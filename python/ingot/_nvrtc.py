"""Finds the GPU compilers that NVIDIA's wheels install, as the `cuda` extra does."""

import os
import sys
from pathlib import Path


def use_packaged_nvrtc() -> None:
    """Offers them to the library, newest first. It takes the first that suits the driver."""
    # The wheels of CUDA 13 use nvidia/cu13, and those of CUDA 12 nvidia/cuda_nvrtc.
    found = [path.absolute() for folder in sys.path for path in Path(folder, "nvidia").glob("*/lib/libnvrtc.so.*")]
    if found:
        newest_first = sorted(found, key=lambda path: path.name, reverse=True)
        os.environ["INGOT_PACKAGED_NVRTC"] = "\n".join(map(str, newest_first))
