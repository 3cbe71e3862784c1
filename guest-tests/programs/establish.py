"""Asks for an HWC, as a driver would that forgot to map its rings."""

import mmap
import os

bar = os.open("/sys/bus/pci/devices/0000:01:00.0/resource0", os.O_RDWR)
registers = memoryview(mmap.mmap(bar, 0x2000)).cast("I")
shared_memory = registers[registers[0x18 // 4] // 4 :]
shared_memory[0] = 0x5000
shared_memory[7] = 1
assert shared_memory[7] >> 8 & 0xFF != 0, "the device reports success"
