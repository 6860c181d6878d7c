"""Starts the programs that come with the package."""

import os
import signal
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "bin"


def _become(program: str) -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PROGRAMS / program, [program, *sys.argv[1:]])


def main() -> None:
    _become("ingot")


def serve() -> None:
    if not any(word.partition("=")[0] == "--address" for word in sys.argv[1:]):
        _become("ingot-serve")
    from ._ray import serve_command

    sys.exit(serve_command())


if __name__ == "__main__":
    main()
