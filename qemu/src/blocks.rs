//! Which code of its modules a guest has run. TCG translates a block when it is first to run.

use std::path::Path;
use std::process::Command;

use crate::arch::{Arch, Flavour};
use crate::kernel::Kernel;

const X86_MODULES_END: u64 = 0xffff_ffff_ff00_0000;
const ARM_MODULES_SIZE: u64 = 2 << 30;

/// Instructions that run one after the other, up to a jump or a call.
#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub instructions: Vec<Vec<u8>>,
    /// In the page of a breakpoint, QEMU makes a block of every other instruction too.
    pub ends_in_jump: bool,
}

pub(crate) fn add_log(command: &mut Command, kernel: &Kernel, file: &Path) {
    let (start, end) = modules_region(kernel);
    command.args(["-d", "in_asm", "-dfilter", &format!("{start:#x}..{end:#x}")]);
    command.arg("-D").arg(file);
}

fn modules_region(kernel: &Kernel) -> (u64, u64) {
    let config = kernel.config.as_ref();
    if kernel.arch() == Arch::X86_64 {
        let has_room_to_move = config.is_some_and(|config| config.has("RANDOMIZE_BASE"));
        let start = if has_room_to_move {
            0xffff_ffff_c000_0000
        } else {
            0xffff_ffff_a000_0000
        };
        return (start, X86_MODULES_END);
    }
    // They begin the upper half of those addresses that every CPU has.
    let bits = match config
        .and_then(|config| config.number("ARM64_VA_BITS"))
        .map(u64::from)
    {
        Some(bits @ ..=48) => bits,
        _ if kernel.flavour == Flavour::Arm64With16k => 47,
        _ => 48,
    };
    let start = u64::MAX << (bits - 1);
    (start, start.saturating_add(ARM_MODULES_SIZE - 1))
}

fn is_jump(arch: Arch, mnemonic: &str) -> bool {
    let starts = |starts: &[&str]| starts.iter().any(|start| mnemonic.starts_with(start));
    match arch {
        Arch::X86_64 => starts(&["j", "call", "ret", "ud"]),
        Arch::Arm64 => starts(&["b ", "b.", "bl", "br", "cb", "ret", "tbz", "tbnz"]),
    }
}

impl Block {
    pub fn size(&self) -> u64 {
        self.instructions
            .iter()
            .map(|bytes| bytes.len() as u64)
            .sum()
    }

    /// Reads QEMU's log, whose lines are such as `0xffffffffc0001000:  48 89 e5    movq %rsp, %rbp`.
    /// For arm64 it has words in place of the bytes.
    pub fn all_in(log: &str, arch: Arch) -> impl Iterator<Item = Self> {
        log.split("IN: ").filter_map(move |text| {
            let mut block = None;
            for line in text.lines() {
                let Some((address, rest)) = line
                    .strip_prefix("0x")
                    .and_then(|line| line.split_once(":  "))
                else {
                    continue;
                };
                let (bytes, name) = rest.split_once("  ").unwrap_or((rest, ""));
                let bytes = bytes
                    .split_whitespace()
                    .flat_map(|unit| hex::decode(unit).unwrap_or_default().into_iter().rev());
                let block = block.get_or_insert(Self {
                    address: u64::from_str_radix(address, 16).ok()?,
                    instructions: Vec::new(),
                    ends_in_jump: false,
                });
                match block.instructions.last_mut() {
                    // A long one goes on in a line of its own.
                    Some(last) if name.trim().is_empty() => last.extend(bytes),
                    _ => {
                        block.instructions.push(bytes.collect());
                        block.ends_in_jump = is_jump(arch, name.trim_start());
                    }
                }
            }
            block
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_instruction_is_one() {
        let log = "----------------\nIN: \n\
            0xffffffffc0001000:  65 48 8b 04 25 28 00 00  movq     %gs:0x28, %rax\n\
            0xffffffffc0001008:  00\n\
            0xffffffffc0001009:  74 02                    je       0xffffffffc000100d\n\n\
            ----------------\nIN: \n0xffffffffc000100d:  c3                       retq     \n";
        let shape = |block: Block| (block.address & 0xff, block.instructions.len(), block.size());
        assert_eq!(
            Vec::from_iter(Block::all_in(log, Arch::X86_64).map(shape)),
            [(0, 2, 11), (0xd, 1, 1)]
        );
    }
}
