//! A function's code without the padding that aligns its loops, which changes with where it lies.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

/// A byte, and its offset in the function.
pub type Placed = (usize, u8);

/// For x86-64. A branch within the function gets the number of its target in place of the distance.
/// `is_relocated` tells an offset at which the linker has yet to put one.
pub fn unpadded(code: &[u8], is_relocated: impl Fn(usize) -> bool) -> Vec<Placed> {
    let all = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let kept = Vec::from_iter(all.filter(|one| one.mnemonic() != Mnemonic::Nop));
    let mut bytes = Vec::new();
    for one in &kept {
        let span = one.ip() as usize..code.len().min(one.next_ip() as usize);
        if one.op0_kind() == OpKind::NearBranch64 && !span.clone().any(&is_relocated) {
            let target = kept.partition_point(|other| other.ip() < one.near_branch64());
            let words = [one.mnemonic() as u32, target as u32].map(u32::to_le_bytes);
            bytes.extend(words.as_flattened().iter().map(|&byte| (span.start, byte)));
        } else {
            bytes.extend(span.map(|at| (at, code[at])));
        }
    }
    bytes
}

#[test]
fn padding_and_the_size_of_a_branch_do_not_count_and_its_target_does() {
    let plain =
        |code: &[u8]| Vec::from_iter(unpadded(code, |_| false).into_iter().map(|(_, byte)| byte));
    // je over a cld to a ret.
    let short = plain(&[0x74, 1, 0xfc, 0xc3]);
    assert_eq!(
        short,
        plain(&[0x0f, 0x84, 4, 0, 0, 0, 0xfc, 0x0f, 0x1f, 0, 0xc3])
    );
    assert_ne!(short, plain(&[0x74, 0, 0xfc, 0xc3]));
    assert_ne!(short, plain(&[0x75, 1, 0xfc, 0xc3]));
}
