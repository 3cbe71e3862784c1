"""Sends until eth0's queue is full. A socket takes only so much that is not completed."""

import socket

for _ in range(1000):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(b"", ("192.0.2.2", 9))
