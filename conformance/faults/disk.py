"""A small file system that can be filled to the last byte."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

_SIZE = "192m"


class CannotRun(Exception):
    """This machine lacks a program or a right that a fault needs."""


@contextmanager
def small_disk(folder):
    command = ["mount", "-t", "tmpfs", "-o", f"size={_SIZE},mode=755", "jmapd-faults", folder]
    if (mounted := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise CannotRun(f"A full disk takes the right to mount a tmpfs: {mounted.stderr.strip()}")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder, spare):
    """As another program would fill it, but for `spare` bytes."""
    path = folder / "filler"
    try:
        with path.open("wb") as filler:
            # The server writes meanwhile, so the last of the room is taken bit by bit.
            with suppress(OSError):
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(folder).free - 2**22)
            with suppress(OSError):
                while True:
                    os.pwrite(filler.fileno(), bytes(2**16), path.stat().st_size)
            filler.truncate(max(path.stat().st_size - spare, 0))
        yield
    finally:
        path.unlink()
