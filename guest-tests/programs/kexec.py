"""Starts the running kernel anew, as kexec-tools would."""

import ctypes
import os
from pathlib import Path

KEXEC_FILE_LOAD = 320
REBOOT_CMD_KEXEC = 0x45584543

libc = ctypes.CDLL(None, use_errno=True)
files = [os.open(f"/boot/{name}", os.O_RDONLY) for name in ("vmlinuz", "initramfs")]
arguments = Path("/proc/cmdline").read_bytes().strip()
if libc.syscall(KEXEC_FILE_LOAD, *files, len(arguments) + 1, arguments, 0) == 0:
    libc.reboot(REBOOT_CMD_KEXEC)
raise SystemExit(os.strerror(ctypes.get_errno()))
