"""python -m ingot.onnxruntime SCRIPT ARGS..., or -m MODULE ARGS...: runs it with Ingot as its `onnxruntime`."""

import os
import sys
from pathlib import Path


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    # Through the path, so that the program's child processes find it too.
    paths = [str(Path(__file__).with_name("_stand_in")), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | {"PYTHONPATH": os.pathsep.join(paths)})


if __name__ == "__main__":
    main()
