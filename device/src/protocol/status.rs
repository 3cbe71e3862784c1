//! The status of a reply.

open_enums! {
    /// The drivers know the first three, and hardware has given the fourth. The others are a guess: NTSTATUS
    /// values, the family that `MORE_ENTRIES` belongs to.
    enum StatusCode: u32 {
        SUCCESS = 0,
        MORE_ENTRIES = 0x105,
        CMD_UNSUPPORTED = 0xffff_ffff,
        INVALID_WQ_HANDLE = 0x1d,
        DEVICE_BUSY = 0x8000_0011,
        UNSUCCESSFUL = 0xc000_0001,
        ACCESS_VIOLATION = 0xc000_0005,
        INVALID_HANDLE = 0xc000_0008,
        INVALID_PARAMETER = 0xc000_000d,
        INSUFFICIENT_RESOURCES = 0xc000_009a,
        INVALID_DEVICE_STATE = 0xc000_0184,
    }
}

impl StatusCode {
    pub fn is_success(self) -> bool {
        matches!(self, Self::SUCCESS | Self::MORE_ENTRIES)
    }
}
