"""load.py ACTION PATH: pins an XDP program that returns the action."""

import sys

from bpf import EXIT, MOVE, instruction, pin_xdp

pin_xdp(sys.argv[2], instruction(MOVE, value=int(sys.argv[1])), instruction(EXIT))
