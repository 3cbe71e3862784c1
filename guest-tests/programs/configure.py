"""Sets what Debian's ethtool and iproute2 have no option for."""

import socket
import struct
import sys

NETLINK_GENERIC = 16
REQUEST_WITH_ACK = 5
NESTED = 0x8000


def attribute(kind: int, value: bytes | int) -> bytes:
    data = struct.pack("I", value) if isinstance(value, int) else value
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def request(family: int, command: int, attributes: bytes) -> bytes:
    size = 20 + len(attributes)
    header = struct.pack("IHH8xBB2x", size, family, REQUEST_WITH_ACK, command, 1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC) as link:
        link.send(header + attributes)
        reply = link.recv(65536)
    kind, error = struct.unpack_from("4xH10xi", reply)
    assert kind != 2 or error == 0, f"the kernel answers {error}"
    return reply[20:]


def family(name: bytes) -> int:
    """The reply has the name first, and then the number."""
    asked = attribute(2, name + b"\0")
    return int(struct.unpack_from("4xH", request(0x10, 3, asked), len(asked))[0])


setting, index, value = sys.argv[1], socket.if_nametoindex(sys.argv[2]), sys.argv[3]
if setting == "cqe-frames":
    device = attribute(NESTED | 1, attribute(1, index))
    request(family(b"ethtool"), 20, device + attribute(31, int(value)))
else:
    handle = attribute(NESTED | 1, attribute(1, 1))
    # A limit of 0 deletes the shaper.
    command, limit = (2, attribute(4, int(value))) if int(value) else (3, b"")
    request(family(b"net-shaper"), command, attribute(8, index) + handle + limit)
