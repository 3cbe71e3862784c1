//! Values from a fuzzer's input.

use arbitrary::{Result, Unstructured};

/// Mostly small, or at the edge of some width.
pub fn number(input: &mut Unstructured) -> Result<u64> {
    let choice: u8 = input.arbitrary()?;
    Ok(match choice {
        0..128 => u64::from(choice % 16),
        128..176 => input.arbitrary::<u8>()?.into(),
        176..208 => input.arbitrary::<u16>()?.into(),
        208..240 => {
            (1u64 << input.int_in_range(0..=63)?).wrapping_add_signed(i64::from(choice % 3) - 1)
        }
        240..248 => u64::MAX - u64::from(choice % 8),
        _ => input.arbitrary()?,
    })
}

/// Changes up to three of the bytes.
pub fn damage(input: &mut Unstructured, bytes: &mut [u8]) -> Result<()> {
    for _ in 0..input.int_in_range(0..=3)? {
        if let Ok(index) = input.choose_index(bytes.len()) {
            bytes[index] = number(input)? as u8;
        }
    }
    Ok(())
}
