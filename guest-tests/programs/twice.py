"""Prints a counter's file as it reads with a short HWC timeout, and again with a long one.

The driver's poll would start a reset if it met the short one. So all of it must fit
between two polls, and that leaves no time to start `manasim ctl`.
"""

import contextlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

control = socket.socket(socket.AF_UNIX)
control.connect(os.environ["MANASIM_CONTROL_PATH"])
replies = control.makefile()


def ctl(command: str, **fields: Any) -> Any:
    request = {"version": 1, "command": command, **fields}
    control.sendall(json.dumps(request).encode() + b"\n")
    return json.loads(replies.readline())["result"]


def ask() -> None:
    try:
        print(int(Path(sys.argv[1]).read_text()))
    except OSError:
        print("failed")


ctl("fault-add", rule={"on": "QUERY_GF_STAT", "do": "hwc-timeout", "set": {"ms": 100}})
while not ctl("fault-list")["faults"][-1]["fired"]:
    pass
ask()
# A driver that has given up on the HWC has none to be told through.
with contextlib.suppress(KeyError):
    ctl("hwc-timeout", ms=30000)
ask()
