"""load.py ACTION PATH: pins an XDP program that returns the action, or redirects to a netdev."""

import socket
import sys

from bpf import CALL, EXIT, MOVE, instruction, pin_xdp

REDIRECT = 23

action, path = sys.argv[1:]
if action.isdigit():
    code = [instruction(MOVE, value=int(action))]
else:
    netdev = instruction(MOVE, 1, value=socket.if_nametoindex(action))
    code = [netdev, instruction(MOVE, 2), instruction(CALL, value=REDIRECT)]
pin_xdp(path, *code, instruction(EXIT))
