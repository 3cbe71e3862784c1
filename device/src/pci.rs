//! PCI Express configuration space.

use zerocopy::{Immutable, IntoBytes};

use self::reg::*;
use crate::bar::{CONFIG_SIZE, Region};
use crate::config::{Config, Function};

const VENDOR_MICROSOFT: u16 = 0x1414;

/// Register offsets and bits, named as in Linux's `pci_regs.h`.
pub mod reg {
    pub const VENDOR_ID: usize = 0x00;
    pub const DEVICE_ID: usize = 0x02;
    pub const COMMAND: usize = 0x04;
    pub const COMMAND_MEMORY: u16 = 1 << 1;
    pub const COMMAND_MASTER: u16 = 1 << 2;
    pub const COMMAND_PARITY: u16 = 1 << 6;
    pub const COMMAND_SERR: u16 = 1 << 8;
    pub const COMMAND_INTX_DISABLE: u16 = 1 << 10;
    pub const STATUS: usize = 0x06;
    pub const STATUS_CAP_LIST: u16 = 1 << 4;
    pub const CLASS_DEVICE: usize = 0x0a;
    pub const CLASS_NETWORK_ETHERNET: u16 = 0x0200;
    pub const CACHE_LINE_SIZE: usize = 0x0c;
    pub const BASE_ADDRESS_0: usize = 0x10;
    pub const BASE_ADDRESS_2: usize = 0x18;
    pub const BASE_ADDRESS_MEM_TYPE_64: u64 = 1 << 2;
    pub const BASE_ADDRESS_MEM_PREFETCH: u64 = 1 << 3;
    pub const SUBSYSTEM_VENDOR_ID: usize = 0x2c;
    pub const SUBSYSTEM_ID: usize = 0x2e;
    pub const CAPABILITY_LIST: usize = 0x34;

    pub const PM: usize = 0x40;
    pub const CAP_ID_PM: u8 = 0x01;
    pub const PM_PMC: usize = PM + 2;
    pub const PM_PMC_VERSION_1_2: u16 = 3;
    pub const PM_CTRL: usize = PM + 4;
    pub const PM_CTRL_STATE_MASK: u16 = 3;
    pub const PM_CTRL_NO_SOFT_RESET: u16 = 1 << 3;

    pub const MSIX: usize = 0x50;
    pub const CAP_ID_MSIX: u8 = 0x11;
    pub const MSIX_FLAGS: usize = MSIX + 2;
    pub const MSIX_FLAGS_MASKALL: u16 = 1 << 14;
    pub const MSIX_FLAGS_ENABLE: u16 = 1 << 15;
    pub const MSIX_TABLE: usize = MSIX + 4;
    pub const MSIX_PBA: usize = MSIX + 8;

    pub const EXP: usize = 0x60;
    pub const CAP_ID_EXP: u8 = 0x10;
    pub const EXP_FLAGS: usize = EXP + 2;
    pub const EXP_FLAGS_V2_ENDPOINT: u16 = 2;
    pub const EXP_DEVCAP: usize = EXP + 4;
    pub const EXP_DEVCAP_PAYLOAD_256: u32 = 1;
    pub const EXP_DEVCAP_RBER: u32 = 1 << 15;
    pub const EXP_DEVCAP_FLR: u32 = 1 << 28;
    pub const EXP_DEVCTL: usize = EXP + 8;
    pub const EXP_DEVCTL_READRQ_512B: u16 = 2 << 12;
    pub const EXP_DEVCTL_BCR_FLR: u16 = 1 << 15;
    pub const EXP_LNKCAP: usize = EXP + 12;
    pub const EXP_LNKCTL: usize = EXP + 16;
    pub const EXP_LNKCTL_CCC: u16 = 1 << 6;
    pub const EXP_LNKSTA: usize = EXP + 18;
    pub const EXP_LNK_16GT_X16: u16 = 4 | 16 << 4;
    pub const EXP_LNKCAP2: usize = EXP + 44;
    pub const EXP_LNKCAP2_UP_TO_16GT: u32 = 0b1_1110;
    pub const EXP_LNKCTL2: usize = EXP + 48;
    pub const EXP_LNKCTL2_TLS_16GT: u16 = 4;
}

/// Where the MSI-X structures lie. The low bits name the BAR.
const MSIX_TABLE_IN_BAR2: u32 = 2;
const MSIX_PBA_IN_BAR2: u32 = 0x1000 | 2;

pub struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
}

impl ConfigSpace {
    /// Configuration space as it is at power-on and after an FLR.
    pub fn new(config: &Config) -> Self {
        let mut space = Self {
            bytes: vec![0; CONFIG_SIZE],
            writable: vec![0; CONFIG_SIZE],
        };
        space.define_header(match config.function {
            Function::Vf => 0x00ba,
            Function::Pf => 0x00b9,
            Function::Pf2 => 0x00c1,
        });
        space.define_capabilities(config.limits.msix_vectors.0 as u16);
        space
    }

    fn define_header(&mut self, device_id: u16) {
        self.fix(VENDOR_ID, VENDOR_MICROSOFT);
        self.fix(DEVICE_ID, device_id);
        let reporting = COMMAND_PARITY | COMMAND_SERR | COMMAND_INTX_DISABLE;
        self.define(COMMAND, 0, COMMAND_MEMORY | COMMAND_MASTER | reporting);
        self.fix(STATUS, STATUS_CAP_LIST);
        self.fix(CLASS_DEVICE, CLASS_NETWORK_ETHERNET);
        self.define(CACHE_LINE_SIZE, 0, u8::MAX);
        let memory = BASE_ADDRESS_MEM_TYPE_64 | BASE_ADDRESS_MEM_PREFETCH;
        self.define(BASE_ADDRESS_0, memory, !(Region::Bar0.size() - 1));
        self.define(BASE_ADDRESS_2, memory, !(Region::Bar2.size() - 1));
        self.fix(SUBSYSTEM_VENDOR_ID, VENDOR_MICROSOFT);
        self.fix(SUBSYSTEM_ID, device_id);
    }

    fn define_capabilities(&mut self, vectors: u16) {
        self.fix(CAPABILITY_LIST, PM as u8);

        self.fix(PM, [CAP_ID_PM, MSIX as u8]);
        self.fix(PM_PMC, PM_PMC_VERSION_1_2);
        self.define(PM_CTRL, PM_CTRL_NO_SOFT_RESET, PM_CTRL_STATE_MASK);

        self.fix(MSIX, [CAP_ID_MSIX, EXP as u8]);
        let switches = MSIX_FLAGS_ENABLE | MSIX_FLAGS_MASKALL;
        self.define(MSIX_FLAGS, vectors - 1, switches);
        self.fix(MSIX_TABLE, MSIX_TABLE_IN_BAR2);
        self.fix(MSIX_PBA, MSIX_PBA_IN_BAR2);

        self.fix(EXP, [CAP_ID_EXP, 0]);
        self.fix(EXP_FLAGS, EXP_FLAGS_V2_ENDPOINT);
        let abilities = EXP_DEVCAP_PAYLOAD_256 | EXP_DEVCAP_RBER | EXP_DEVCAP_FLR;
        self.fix(EXP_DEVCAP, abilities);
        self.define(EXP_DEVCTL, EXP_DEVCTL_READRQ_512B, u16::MAX);
        self.fix(EXP_LNKCAP, u32::from(EXP_LNK_16GT_X16));
        self.define(EXP_LNKCTL, 0, EXP_LNKCTL_CCC);
        self.fix(EXP_LNKSTA, EXP_LNK_16GT_X16);
        self.fix(EXP_LNKCAP2, EXP_LNKCAP2_UP_TO_16GT);
        self.fix(EXP_LNKCTL2, EXP_LNKCTL2_TLS_16GT);
    }

    fn fix<T: IntoBytes + Immutable>(&mut self, offset: usize, value: T) {
        self.bytes[offset..][..size_of::<T>()].copy_from_slice(value.as_bytes());
    }

    fn define<T: IntoBytes + Immutable>(&mut self, offset: usize, value: T, writable: T) {
        self.fix(offset, value);
        self.writable[offset..][..size_of::<T>()].copy_from_slice(writable.as_bytes());
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.bytes[offset], self.bytes[offset + 1]])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let cells = self.bytes.iter_mut().zip(&self.writable).skip(offset);
        for ((byte, mask), new) in cells.zip(data) {
            *byte = *byte & !mask | new & mask;
        }
    }

    pub fn flr_requested(&self) -> bool {
        self.word(EXP_DEVCTL) & EXP_DEVCTL_BCR_FLR != 0
    }

    pub fn decodes_memory(&self) -> bool {
        self.enabled(COMMAND_MEMORY)
    }

    /// Whether the function may do DMA, which includes sending MSI-X messages.
    pub fn is_bus_master(&self) -> bool {
        self.enabled(COMMAND_MASTER)
    }

    fn enabled(&self, command_bit: u16) -> bool {
        let in_d0 = self.word(PM_CTRL) & PM_CTRL_STATE_MASK == 0;
        in_d0 && self.word(COMMAND) & command_bit != 0
    }
}
