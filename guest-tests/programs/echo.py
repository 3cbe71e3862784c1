"""Echoes TCP and UDP on port 7."""

import socket
import threading

tcp = socket.create_server(("", 7), family=socket.AF_INET6, dualstack_ipv6=True)
udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
udp.bind(("", 7))


def echo_datagrams() -> None:
    while True:
        udp.sendto(*udp.recvfrom(65536))


threading.Thread(target=echo_datagrams).start()
print("listening")
while True:
    with tcp.accept()[0] as client:
        while data := client.recv(65536):
            client.sendall(data)
