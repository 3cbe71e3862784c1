"""Redirects eth0's first queue to an AF_XDP socket, and waits for frames from eth1."""

import ctypes
import mmap
import os
import select
import socket
import struct
import subprocess

import bpf

AF_XDP, SOL_XDP = 44, 283
MMAP_OFFSETS, RX_RING, UMEM_REG, FILL_RING, COMPLETION_RING = 1, 2, 4, 5, 6
FILL_RING_PAGE = 0x1_0000_0000
XDP_COPY, XDP_PASS = 2, 2
MAP_TYPE_XSKMAP, PSEUDO_MAP_FD, REDIRECT_MAP = 17, 1, 51
FRAMES, FRAME_SIZE = 256, 4096
PIN = "/sys/fs/bpf/redirect"


class Ring:
    """One of a socket's rings. The kernel tells where its parts are."""

    def __init__(self, xsk: socket.socket, place: int, entry: str, page: int) -> None:
        offsets = xsk.getsockopt(SOL_XDP, MMAP_OFFSETS, 128)
        self.producer, self.consumer, self.entries = struct.unpack_from(
            "3Q", offsets, 32 * place
        )
        self.entry = struct.Struct(entry)
        size = self.entries + FRAMES * self.entry.size
        self.memory = mmap.mmap(xsk.fileno(), size, offset=page)

    def place(self, index: int) -> int:
        return int(self.entries) + index * self.entry.size


def redirect_to(xsk: socket.socket) -> None:
    sockets = bpf.bpf(bpf.MAP_CREATE, "4I", MAP_TYPE_XSKMAP, 4, 4, 1)
    value = struct.pack("I", xsk.fileno())
    bpf.bpf(bpf.MAP_UPDATE_ELEM, "I4xQQQ", sockets, bytes(4), value, 0)
    bpf.pin_xdp(
        PIN,
        bpf.instruction(bpf.LOAD_WIDE, 1, PSEUDO_MAP_FD, sockets) + bytes(8),
        bpf.instruction(bpf.MOVE, 2, value=0),
        bpf.instruction(bpf.MOVE, 3, value=XDP_PASS),
        bpf.instruction(bpf.CALL, value=REDIRECT_MAP),
        bpf.instruction(bpf.EXIT),
    )
    subprocess.run(["ip", "link", "set", "eth0", "xdpdrv", "pinned", PIN], check=True)


xsk = socket.socket(AF_XDP, socket.SOCK_RAW)
umem = mmap.mmap(-1, FRAMES * FRAME_SIZE)
start = ctypes.addressof(ctypes.c_char.from_buffer(umem))
xsk.setsockopt(SOL_XDP, UMEM_REG, struct.pack("QQII", start, len(umem), FRAME_SIZE, 0))
for ring in FILL_RING, COMPLETION_RING, RX_RING:
    xsk.setsockopt(SOL_XDP, ring, FRAMES)
received, fill = Ring(xsk, 0, "QI4x", 0), Ring(xsk, 2, "Q", FILL_RING_PAGE)
for index in range(FRAMES):
    fill.entry.pack_into(fill.memory, fill.place(index), index * FRAME_SIZE)
struct.pack_into("I", fill.memory, fill.producer, FRAMES)
# Python's bind() does not know this family.
address = struct.pack("HHI8x", AF_XDP, XDP_COPY, socket.if_nametoindex("eth0"))
bpf.checked(bpf.libc.bind(xsk.fileno(), address, len(address)))
redirect_to(xsk)

with open("/run/netns/far") as namespace:
    os.setns(namespace.fileno())
sender = socket.socket(type=socket.SOCK_DGRAM)
taken = 0
for payload in b"the first", b"the second", b"the third":
    sender.sendto(payload, ("192.0.2.1", 9))
    frame = b""
    # The kernel sends frames of its own too.
    while not frame.endswith(payload):
        assert select.select([xsk], [], [], 30)[0], f"timed out waiting for {payload!r}"
        offset, length = received.entry.unpack_from(
            received.memory, received.place(taken)
        )
        frame = umem[offset : offset + length].rstrip(b"\0")
        taken += 1
        struct.pack_into("I", received.memory, received.consumer, taken)
    print(payload.decode(), "has arrived")
