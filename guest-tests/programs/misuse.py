"""Asks mana_ib for what rdma-core never would, by the commands that are written to its device file."""

import ctypes
import fcntl
import mmap
import os
import struct
from collections.abc import Callable
from pathlib import Path

GET_CONTEXT, ALLOC_PD, DEALLOC_PD, REG_MR, DEREG_MR = 0, 3, 4, 9, 13
ALLOC_MW, DEALLOC_MW, CREATE_CQ, DESTROY_CQ = 14, 16, 18, 20
CREATE_QP, DESTROY_QP = 24, 27
WITHOUT_REPLY = DEALLOC_PD, DEREG_MR, DEALLOC_MW
DESTROYS = DEALLOC_PD, DEREG_MR, DESTROY_CQ, DESTROY_QP
RDMA_VERBS_IOCTL, DRIVER_MANA = 0xC018_1B01, 20
CORE_IN, CORE_OUT, WRITE_CMD, UHW_IN = 0, 1, 2, 0x1000
UNKNOWN = b"\xff" * 8
RC, UC, UD, RAW_PACKET = 2, 3, 4, 8
PAGE, UNMAPPED = mmap.PAGESIZE, 4096

memory = mmap.mmap(-1, 8 * PAGE, mmap.MAP_PRIVATE)
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
pages = [start + index * PAGE for index in range(8)]
reply = ctypes.create_string_buffer(128)


def refuse(what: str, action: Callable[..., object], *arguments: object) -> None:
    try:
        action(*arguments)
    except OSError as error:
        print(f"{what}: {error.strerror}")
    else:
        raise SystemExit(f"{what} is accepted")


class Context:
    """An open device, with a PD and a CQ."""

    def __init__(self, name: str) -> None:
        files = Path("/sys/class/infiniband_verbs").glob("*/ibdev")
        [file] = [file for file in files if file.read_text().strip() == name]
        self.name = name
        self.file = os.open(f"/dev/infiniband/{file.parent.name}", os.O_RDWR)
        self.twice("a context", GET_CONTEXT, b"")
        self.pd = self.twice("a PD", ALLOC_PD, bytes(8))
        self.cq = self.twice("a CQ", CREATE_CQ, wanted_cq(PAGE // 64, pages[0]))

    def ask(self, command: int, fields: bytes) -> int:
        """Returns the handle of what it has made."""
        room = 0 if command in WITHOUT_REPLY else len(reply)
        if room:
            fields = struct.pack("Q", ctypes.addressof(reply)) + fields
        header = struct.pack("IHH", command, 2 + len(fields) // 4, room // 4)
        os.write(self.file, header + fields)
        return int(struct.unpack_from("I", reply)[0])

    def ask_with_more(self, command: int, fields: bytes) -> int:
        """The core would refuse a written destroy that is too long. By ioctl, the driver gets the rest."""
        if command not in DESTROYS:
            return self.ask(command, fields + UNKNOWN)
        if command not in WITHOUT_REPLY:
            fields = struct.pack("Q", ctypes.addressof(reply)) + fields
        kept = ctypes.create_string_buffer(fields)
        inline = int.from_bytes(fields[:8], "little")
        attributes = [
            (CORE_IN, len(fields), ctypes.addressof(kept) if fields[8:] else inline),
            (CORE_OUT, len(reply), ctypes.addressof(reply)),
            (WRITE_CMD, 8, command),
            (UHW_IN, len(UNKNOWN), int.from_bytes(UNKNOWN)),
        ]
        body = b"".join(struct.pack("HH4xQ", *one) for one in attributes)
        header = struct.pack("H4xH8xI4x", 24 + len(body), len(attributes), DRIVER_MANA)
        fcntl.ioctl(self.file, RDMA_VERBS_IOCTL, bytearray(header + body))
        return 0

    def twice(self, what: str, command: int, fields: bytes) -> int:
        """First as a later library would, with one more field. Older drivers ignore that."""
        try:
            handle = self.ask_with_more(command, fields)
            outcome = "ignored"
        except OSError as error:
            outcome = str(error.strerror)
            handle = self.ask(command, fields)
        print(f"{what} of {self.name} with an unknown field: {outcome}")
        return handle

    def wanted_qp(self, kind: int, own: bytes, wrs: int = 4, sges: int = 1) -> bytes:
        handles = self.pd, self.cq, self.cq
        return struct.pack("8x3I4x4I5xB2x", *handles, wrs, 4, sges, 1, kind) + own

    def close(self) -> None:
        self.twice("the end of a CQ", DESTROY_CQ, struct.pack("I4x", self.cq))
        self.twice("the end of a PD", DEALLOC_PD, struct.pack("I", self.pd))
        os.close(self.file)


def wanted_cq(entries: int, ring: int) -> bytes:
    return struct.pack("8xI4xi4xQ8x", entries, -1, ring)


def rings(places: list[int]) -> bytes:
    sizes = [PAGE] * len(places)
    return struct.pack(f"{len(places)}Q{len(places)}I0Q", *places, *sizes)


def misuse_rdma(rdma: Context) -> None:
    wanted = struct.pack("3Q2I", pages[1], PAGE, pages[1], rdma.pd, 1)
    mr = rdma.twice("an MR", REG_MR, wanted)
    rdma.twice("the end of an MR", DEREG_MR, struct.pack("I", mr))
    window = rdma.twice("a window", ALLOC_MW, struct.pack("IB3x", rdma.pd, 2))
    rdma.ask(DEALLOC_MW, struct.pack("I4x", window))

    refuse("a page past the doorbells", mmap.mmap, rdma.file, PAGE, 1, 3, 0, PAGE)
    refuse("a PD with unknown flags", rdma.ask, ALLOC_PD, struct.pack("i4x", -1))
    refuse("a CQ in no memory", rdma.ask, CREATE_CQ, wanted_cq(64, UNMAPPED))
    refuse("a CQ of 4 GiB", rdma.ask, CREATE_CQ, wanted_cq(1 << 26, pages[1]))
    refuse("a UD queue pair", rdma.ask, CREATE_QP, rdma.wanted_qp(UD, b""))

    for name, kind, count in ("an RC", RC, 4), ("a UC", UC, 3):
        name, places = f"{name} queue pair", pages[2 : 2 + count]
        lacking = rdma.wanted_qp(kind, rings([*places[:-1], UNMAPPED]))
        refuse(f"{name} with no rings", rdma.ask, CREATE_QP, rdma.wanted_qp(kind, b""))
        refuse(f"{name} whose last ring is no memory", rdma.ask, CREATE_QP, lacking)
        qp = rdma.twice(name, CREATE_QP, rdma.wanted_qp(kind, rings(places)))
        rdma.twice(f"the end of {name}", DESTROY_QP, struct.pack("I4x", qp))


def misuse_ethernet(ethernet: Context) -> None:
    def raw(port: int, ring: int = pages[1], wrs: int = 4, sges: int = 1) -> bytes:
        own = struct.pack("QII", ring, PAGE, port)
        return ethernet.wanted_qp(RAW_PACKET, own, wrs, sges)

    name = "a raw queue pair"
    for how, wanted in {
        "on no port": raw(77),
        "on a port that is up": raw(1),
        "in no memory": raw(2, ring=UNMAPPED),
        "with too many WRs": raw(2, wrs=1 << 30),
        "with too many SGEs": raw(2, sges=31),
    }.items():
        refuse(f"{name} {how}", ethernet.ask, CREATE_QP, wanted)
    qp = ethernet.twice(name, CREATE_QP, raw(2))
    refuse("a second port for its PD", ethernet.ask, CREATE_QP, raw(1))
    ethernet.twice(f"the end of {name}", DESTROY_QP, struct.pack("I4x", qp))


for device, misuse in ("mana_0", misuse_rdma), ("manae_0", misuse_ethernet):
    context = Context(device)
    misuse(context)
    context.close()
