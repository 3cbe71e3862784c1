"""Sends a datagram from each of 64 ports, and waits for it to arrive."""

import os
import socket

receiver = socket.socket(type=socket.SOCK_DGRAM)
receiver.bind(("192.0.2.1", 9))
with open("/run/netns/far") as namespace:
    os.setns(namespace.fileno())
for port in range(20_000, 20_064):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("192.0.2.2", port))
        sender.sendto(b"x", receiver.getsockname())
        receiver.recv(1)
