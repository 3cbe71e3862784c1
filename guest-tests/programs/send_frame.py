import socket

with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.bind(("eth0", 0))
    raw.send(bytes.fromhex("020000000002 020000000001 88b5") + bytes(46))
