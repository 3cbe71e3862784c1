#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| manasim_device::exercise::fuzz::registers(input));
