//! A program for arm64 that makes the system calls that come on its standard input.
//!
//! A request is five words and a buffer: the buffer's size, the call's number and three arguments.
//! The answer is the same, with the result in place of the number.

const CODE: u64 = 0x40_0000;
/// The five words lie just before it.
pub const BUFFER: u64 = 0x50_0000 + 40;
pub const BUFFER_SIZE: u64 = 1 << 20;
const HEADERS_SIZE: u64 = 64 + 2 * 56;

#[rustfmt::skip]
const INSTRUCTIONS: [u32; 29] = [
    0xd2a0_0a13, // start: mov x19, #0x500000
    0xd280_07f4, //        mov x20, #63         read
    0xaa13_03e1, //        mov x1, x19
    0xd280_0502, //        mov x2, #40
    0x9400_000d, //        bl move
    0xf940_0262, //        ldr x2, [x19]        the buffer's size
    0x9400_000b, //        bl move
    0xa940_8268, //        ldp x8, x0, [x19, #8]
    0xa941_8a61, //        ldp x1, x2, [x19, #24]
    0xd400_0001, //        svc #0
    0xf900_0660, //        str x0, [x19, #8]
    0xd280_0814, //        mov x20, #64         write
    0xaa13_03e1, //        mov x1, x19
    0xf940_0262, //        ldr x2, [x19]
    0x9100_a042, //        add x2, x2, #40
    0x9400_0002, //        bl move
    0x17ff_fff0, //        b start
    0xb400_0122, // move:  cbz x2, done         x2 bytes at x1, by the call x20
    0xd280_0000, //        mov x0, #0
    0xaa14_03e8, //        mov x8, x20
    0xd400_0001, //        svc #0
    0xf100_001f, //        cmp x0, #0
    0x5400_00ad, //        b.le end
    0x8b00_0021, //        add x1, x1, x0
    0xcb00_0042, //        sub x2, x2, x0
    0x17ff_fff8, //        b move
    0xd65f_03c0, // done:  ret
    0xd280_0ba8, // end:   mov x8, #93          exit
    0xd400_0001, //        svc #0
];

/// As an ELF file.
pub fn image() -> Vec<u8> {
    let code = INSTRUCTIONS.map(u32::to_le_bytes);
    let size = HEADERS_SIZE + size_of_val(&code) as u64;
    // A PT_LOAD with its permissions, at an address that suits pages of any size.
    let segment = |permissions: u64, address, in_file, in_memory| {
        vec![
            1 | permissions << 32,
            0,
            address,
            address,
            in_file,
            in_memory,
            1 << 16,
        ]
    };
    let header = vec![
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\x00"),
        0,
        // ET_EXEC, EM_AARCH64 and the version.
        2 | 183 << 16 | 1 << 32,
        CODE + HEADERS_SIZE,
        // Two program headers follow this one, and there are no sections.
        64,
        0,
        64 << 32 | 56 << 48,
        2,
    ];
    let data = segment(6, BUFFER - 40, 0, 40 + BUFFER_SIZE);
    let words = [header, segment(5, CODE, size, size), data].concat();
    let headers = words.into_iter().flat_map(u64::to_le_bytes);
    headers.chain(code.into_iter().flatten()).collect()
}
