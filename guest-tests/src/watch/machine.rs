//! What each architecture needs, to hold a task or to pass over a call.

use anyhow::{Context, Result, ensure};
use manasim_qemu::plugin::{Register, StoppedCpu};
use manasim_subject::Arch;

const INTERRUPTS_ON: u64 = 1 << 9;
/// `hlt` and a jump back. The task takes interrupts and can be preempted, and time can be skipped.
const X86_IDLE_LOOP: [u8; 4] = [0xf4, 0xeb, 0xfd, 0xcc];
/// `pause` and a jump back, since nothing would end a `hlt`.
const X86_BUSY_LOOP: [u8; 4] = [0xf3, 0x90, 0xeb, 0xfc];
/// `wfi` and a branch back. An interrupt that is masked ends the wait too.
const ARM_LOOP: [u8; 8] = [0x7f, 0x20, 0x03, 0xd5, 0xff, 0xff, 0xff, 0x17];

/// Whether a loop fits at the start of so many bytes between two functions.
pub fn has_room_for_loop(arch: Arch, gap: u64) -> bool {
    match arch {
        // The kernel may use the 16 bytes before a function.
        Arch::X86_64 => gap % 16 >= X86_IDLE_LOOP.len() as u64,
        // ftrace reads the 8 before one only while it traces that, and writes them first.
        Arch::Arm64 => gap >= ARM_LOOP.len() as u64,
    }
}

/// Sends the CPU into a loop at `pad`, with all its registers as they are.
pub fn enter_loop(arch: Arch, cpu: &mut StoppedCpu, pad: u64) -> Result<()> {
    let code: &[u8] = match arch {
        Arch::Arm64 => &ARM_LOOP,
        Arch::X86_64 if cpu.register(Register::Flags) & INTERRUPTS_ON != 0 => &X86_IDLE_LOOP,
        Arch::X86_64 => &X86_BUSY_LOOP,
    };
    ensure!(cpu.write(pad, code)?, "the module's code cannot be written");
    cpu.jump(pad);
    Ok(())
}

pub fn call_size(arch: Arch) -> u64 {
    match arch {
        Arch::X86_64 => 5,
        Arch::Arm64 => 4,
    }
}

/// Goes on where the call at `address` would have returned.
pub fn pass_over_call(arch: Arch, cpu: &mut StoppedCpu, address: u64, is_tail: bool) -> Result<()> {
    let way_back = cpu.register(Register::WayBack);
    let next = match (arch, is_tail) {
        (arch, false) => address + call_size(arch),
        (Arch::X86_64, true) => {
            let top = cpu.read(way_back, 8)?.context("the stack cannot be read")?;
            cpu.set_register(Register::WayBack, way_back + 8)?;
            u64::from_le_bytes(top[..].try_into()?)
        }
        (Arch::Arm64, true) => way_back,
    };
    cpu.jump(next);
    Ok(())
}
