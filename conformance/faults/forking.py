"""Imports jmapd once, and forks for each command line that it reads, which saves a second on each.

It prints the child's id, and then its exit status. A child's clock is ahead by the milliseconds in
the file that is named as the argument, and nothing else of it is changed.
"""

import gc
import json
import mmap
import os
import sys
from importlib import import_module
from pathlib import Path

_MODULES = [
    *("jmapd.cli.main", "jmapd.cli.serve", "storage.db.postgres", "storage.blobs.s3"),
    *("aiosmtplib", "dkim", "lxml.etree", "sqlalchemy.dialects.sqlite"),
]


def _prepare(ahead):
    from storage.clock import Clock

    gc.disable()
    for name in _MODULES:
        import_module(name)
    gc.freeze()
    gc.enable()
    now = Clock.now
    Clock.now = lambda clock: now(clock) + int.from_bytes(ahead[:])


def _become(arguments, log):
    from jmapd.__main__ import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in 1, 2:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("r+b") as file:
        _prepare(mmap.mmap(file.fileno(), 0))
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _become(*json.loads(line))
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
