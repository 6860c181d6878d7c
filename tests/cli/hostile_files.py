"""Runs the command under a cap on memory and on time."""

import resource
import struct
import subprocess
import zlib

from support.programs import INGOT

MOST_BYTES = 1 << 30
MOST_CPU_SECONDS = 5


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))

    command = [INGOT, *map(str, arguments), "--threads", "2"]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, errors="replace", timeout=600)


def refusal(*arguments):
    done = capped(*arguments)
    assert done.returncode == 1, done.stderr
    return done.stderr


def write(path, contents):
    path.write_bytes(contents)
    return path


def png_chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


def png_header(side):
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
