"""Sends a datagram with a wrong checksum and then a good one."""

import os
import socket
import struct

receiver = socket.socket(type=socket.SOCK_DGRAM)
receiver.bind(("192.0.2.1", 9))
with open("/run/netns/far") as namespace:
    os.setns(namespace.fileno())
with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP) as raw:
    raw.sendto(struct.pack("!4H", 7, 9, 11, 0x1234) + b"bad", ("192.0.2.1", 0))
with socket.socket(type=socket.SOCK_DGRAM) as sender:
    sender.bind(("192.0.2.2", 7))
    sender.sendto(b"good", receiver.getsockname())
assert receiver.recv(10) == b"good"
