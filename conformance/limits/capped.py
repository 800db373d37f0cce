"""`jmapd` under caps on memory and CPU time, with constants that the test can change.

`LOWERED` is the JSON of constants' dotted names and new values. If standard input is a socket,
each line there is the JSON of one more such pair, and is answered with the old value.
"""

import json
import os
import pkgutil
import resource
import socket
import stat
import sys
import threading

from jmapd.__main__ import main

MEMORY = 768 * 1024**2
CPU_SECONDS = 600


def _replace(dotted, new):
    """Also where other modules have imported it."""
    old, name = pkgutil.resolve_name(dotted), dotted.rpartition(".")[2]
    for module_name, module in list(sys.modules.items()):
        is_ours = module_name.startswith(("jmapd.", "capabilities.", "storage."))
        if is_ours and vars(module).get(name) is old:
            setattr(module, name, new)
    return old


def _obey():
    with socket.socket(fileno=0).makefile("rw") as orders:
        for line in orders:
            print(json.dumps(_replace(*json.loads(line))), file=orders, flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for pair in json.loads(os.environ["LOWERED"]).items():
        _replace(*pair)
    if stat.S_ISSOCK(os.fstat(0).st_mode):
        threading.Thread(target=_obey, daemon=True).start()
    main()
