"""Sends known data to the peer's echo service, and checks what comes back."""

import random
import socket
import threading

data = random.Random(1).randbytes(2_000_001)
for family, address in (socket.AF_INET, "192.0.2.2"), (socket.AF_INET6, "2001:db8::2"):
    with socket.create_connection((address, 7)) as tcp:
        threading.Thread(target=tcp.sendall, args=[data]).start()
        assert tcp.recv(len(data), socket.MSG_WAITALL) == data
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        for size in (1, 333, 1400):
            udp.sendto(data[:size], (address, 7))
            assert udp.recv(size + 1) == data[:size]
