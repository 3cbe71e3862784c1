"""Sends a datagram from each of 64 ports, and waits for it to arrive."""

import os
import socket

receiver = socket.socket(type=socket.SOCK_DGRAM)
receiver.bind(("192.0.2.1", 9))
with open("/run/netns/far") as namespace:
    os.setns(namespace.fileno())
# The hash is linear, so one key in 128 gives 64 neighbouring ports the same queue.
for port in range(2_000, 2_000 + 64 * 983, 983):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("192.0.2.2", port))
        sender.sendto(b"x", receiver.getsockname())
        receiver.recv(1)
