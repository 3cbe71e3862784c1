//! Compiled to an object file, this is the seed of the `module` target.

#![no_std]
#![crate_type = "lib"]

#[used]
#[unsafe(link_section = ".modinfo")]
static INFO: [u8; 19] = *b"name=mana\0depends=\0";

#[unsafe(no_mangle)]
pub fn mana_probe(count: u32) {
    for _ in 0..count {
        // SAFETY: it never runs.
        unsafe { core::arch::asm!("call dma_alloc_attrs", "call kfree") }
    }
}

#[unsafe(no_mangle)]
pub fn mana_remove(count: u32) -> u32 {
    mana_probe(count);
    count.rotate_left(3)
}
