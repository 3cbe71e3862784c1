"""Starts the running kernel anew, as kexec-tools would.

With --on-panic it only loads it, as the capture kernel of kdump.
"""

import ctypes
import os
import struct
import sys
from pathlib import Path

X86_KEXEC_FILE_LOAD = 320
ARM_KEXEC_LOAD = 104
KEXEC_FILE_ON_CRASH = 2
REBOOT_CMD_KEXEC = 0x45584543
ALIGNMENT = 2 << 20
# ldr x0, tree; ldr x4, kernel; br x4; nop. The two addresses follow.
ARM_START = (0x58000080, 0x580000A4, 0xD61F0080, 0xD503201F)

libc = ctypes.CDLL(None, use_errno=True)


def load_x86(more: bytes = b"", flags: int = 0) -> int:
    files = [os.open(f"/boot/{name}", os.O_RDONLY) for name in ("vmlinuz", "initramfs")]
    arguments = more + Path("/proc/cmdline").read_bytes().strip()
    return int(
        libc.syscall(X86_KEXEC_FILE_LOAD, *files, len(arguments) + 1, arguments, flags)
    )


def load_arm() -> int:
    """Debian's kernel lacks kexec_file_load. This boot's device tree serves again."""
    initramfs = int.from_bytes(
        Path("/proc/device-tree/chosen/linux,initrd-start").read_bytes()
    )
    kernel = initramfs + (256 << 20)
    tree, start = kernel - ALIGNMENT, kernel - 2 * ALIGNMENT
    parts = {
        initramfs: Path("/boot/initramfs").read_bytes(),
        kernel: Path("/boot/vmlinuz").read_bytes(),
        tree: Path("/sys/firmware/fdt").read_bytes(),
        start: struct.pack("<4I2Q", *ARM_START, tree, kernel),
    }
    segments = b""
    for place, data in parts.items():
        address = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
        room = len(data) + -len(data) % os.sysconf("SC_PAGESIZE")
        segments += struct.pack("<4Q", address, len(data), place, room)
    return int(
        libc.syscall(ARM_KEXEC_LOAD, ctypes.c_ulong(start), len(parts), segments, 0)
    )


if sys.argv[1:] == ["--on-panic"]:
    if load_x86(b"nr_cpus=1 reset_devices irqpoll ", KEXEC_FILE_ON_CRASH) == 0:
        sys.exit()
elif (load_arm if os.uname().machine == "aarch64" else load_x86)() == 0:
    libc.reboot(REBOOT_CMD_KEXEC)
raise SystemExit(os.strerror(ctypes.get_errno()))
