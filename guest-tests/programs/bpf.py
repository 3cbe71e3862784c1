"""Enough of bpf(2) to pin an XDP program, for a guest that has no compiler."""

import ctypes
import os
import struct

SYS_BPF = 280 if os.uname().machine == "aarch64" else 321
MAP_CREATE, MAP_UPDATE_ELEM, PROG_LOAD, OBJ_PIN = 0, 2, 5, 6
PROG_TYPE_XDP = 6
LOAD_WIDE, MOVE, CALL, EXIT = 0x18, 0xB7, 0x85, 0x95

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """Raises what a call of libc has failed with."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def bpf(command: int, layout: str, *fields: int | bytes) -> int:
    """A field of bytes is passed by its address."""
    buffers = {f: ctypes.create_string_buffer(f) for f in fields if type(f) is bytes}
    values = [ctypes.addressof(buffers[f]) if type(f) is bytes else f for f in fields]
    attributes = struct.pack(layout, *values)
    return checked(libc.syscall(SYS_BPF, command, attributes, len(attributes)))


def instruction(opcode: int, target: int = 0, source: int = 0, value: int = 0) -> bytes:
    return struct.pack("BBxxi", opcode, target | source << 4, value)


def pin_xdp(path: str, *instructions: bytes) -> None:
    code = b"".join(instructions)
    program = bpf(PROG_LOAD, "IIQQ", PROG_TYPE_XDP, len(code) // 8, code, b"Apache-2.0")
    bpf(OBJ_PIN, "QI", path.encode(), program)
