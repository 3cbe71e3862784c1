"""Checks an endless TCP stream between the ports. A dot is a block of the given size."""

import os
import random
import socket
import sys
import threading

near = socket.socket()
# Or each outage would double the wait for the next retransmission.
TCP_RTO_MAX_MS = 44
near.setsockopt(socket.IPPROTO_TCP, TCP_RTO_MAX_MS, 2000)
near.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 600_000)
with open("/run/netns/far") as namespace:
    os.setns(namespace.fileno())
listener = socket.create_server(("192.0.2.2", 0))
near.connect(listener.getsockname())
far, _ = listener.accept()
block = random.Random(1).randbytes(int(sys.argv[1]))


def send() -> None:
    while True:
        near.sendall(block)


threading.Thread(target=send, daemon=True).start()
# A stop signal would cut a recv() short, even with MSG_WAITALL.
incoming = far.makefile("rb")
while incoming.read(len(block)) == block:
    print(".", end="", flush=True)
raise SystemExit("the stream is damaged or has ended")
