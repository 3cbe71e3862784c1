"""Sends known data to each address, which is in another network namespace."""

import os
import random
import socket
import sys
import threading


def pair(kind: socket.SocketKind, address: str) -> tuple[socket.socket, socket.socket]:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    near = socket.socket(family, kind)
    with open("/proc/self/ns/net") as home, open(f"/run/netns/{sys.argv[1]}") as away:
        os.setns(away.fileno())
        far = socket.socket(family, kind)
        os.setns(home.fileno())
    far.bind((address, 0))
    if kind == socket.SOCK_STREAM:
        far.listen()
    near.connect(far.getsockname())
    return near, far.accept()[0] if kind == socket.SOCK_STREAM else far


data = random.Random(1).randbytes(4_000_001)
for address in sys.argv[2:]:
    near, far = pair(socket.SOCK_STREAM, address)
    threading.Thread(target=near.sendall, args=[data]).start()
    assert far.recv(len(data), socket.MSG_WAITALL) == data
    near, far = pair(socket.SOCK_DGRAM, address)
    for size in (0, 1, 333, 1400, 20_000):
        near.send(data[:size])
        assert far.recv(size + 1) == data[:size]
    print(address, "got it all")
