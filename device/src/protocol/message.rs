//! The envelope of every request and reply on the HWC.

use zerocopy::{FromBytes, IntoBytes};

use super::Layout;
pub use super::status::StatusCode;
use crate::refusal::Refusal;

/// The most that a request or a reply can hold.
pub const MAX_MESSAGE_SIZE: usize = 4096;

open_enums! {
    enum Opcode: u32 {
        VERIFY_VF_DRIVER_VERSION = 1,
        QUERY_MAX_RESOURCES = 2,
        LIST_DEVICES = 3,
        REGISTER_DEVICE = 4,
        DEREGISTER_DEVICE = 5,
        GENERATE_TEST_EQE = 10,
        CREATE_QUEUE = 12,
        DISABLE_QUEUE = 13,
        ALLOCATE_RESOURCE_RANGE = 22,
        DESTROY_RESOURCE_RANGE = 24,
        CREATE_DMA_REGION = 25,
        DMA_REGION_ADD_PAGES = 26,
        DESTROY_DMA_REGION = 27,
        CREATE_PD = 29,
        DESTROY_PD = 30,
        CREATE_MR = 31,
        DESTROY_MR = 32,
        CHANGE_MSIX_FOR_EQ = 81,
        QUERY_HWC_TIMEOUT = 84,
        ALLOC_DM = 96,
        DESTROY_DM = 97,

        QUERY_DEV_CONFIG = 0x20001,
        QUERY_GF_STAT = 0x20002,
        CONFIG_VPORT_TX = 0x20003,
        CREATE_WQ_OBJ = 0x20004,
        DESTROY_WQ_OBJ = 0x20005,
        FENCE_RQ = 0x20006,
        CONFIG_VPORT_RX = 0x20007,
        QUERY_VPORT_CONFIG = 0x20008,
        QUERY_LINK_CONFIG = 0x2000a,
        SET_BW_CLAMP = 0x2000b,
        QUERY_PHY_STAT = 0x2000c,
        VTL2_ASSIGN_SERIAL_NUMBER = 0x27801,
        VTL2_MOVE_FILTER = 0x27802,
        REGISTER_FILTER = 0x28000,
        DEREGISTER_FILTER = 0x28001,
        REGISTER_HW_PORT = 0x28003,
        DEREGISTER_HW_PORT = 0x28004,

        GET_ADAPTER_CAP = 0x30001,
        CREATE_ADAPTER = 0x30002,
        DESTROY_ADAPTER = 0x30003,
        CONFIG_IP_ADDR = 0x30004,
        CONFIG_MAC_ADDR = 0x30005,
        CREATE_UD_QP = 0x30006,
        DESTROY_UD_QP = 0x30007,
        CREATE_CQ = 0x30008,
        DESTROY_CQ = 0x30009,
        CREATE_RC_QP = 0x3000a,
        DESTROY_RNIC_QP = 0x3000b,
        SET_QP_STATE = 0x3000d,
        CREATE_UC_QP = 0x30020,
        QUERY_VF_COUNTERS = 0x30022,
        QUERY_DEVICE_COUNTERS = 0x30023,
    }

    enum DeviceType: u16 {
        NONE = 0,
        HWC = 1,
        MANA = 2,
        MANA_IB = 3,
    }
}

impl Opcode {
    /// The adapter that serves the request; `HWC` stands for GDMA itself.
    pub fn served_by(self) -> DeviceType {
        match self.0 >> 16 {
            2 => DeviceType::MANA,
            3 => DeviceType::MANA_IB,
            _ => DeviceType::HWC,
        }
    }
}

layouts! {
    struct MsgHeader[16] {
        hdr_type: u32,
        msg_type: Opcode,
        msg_version: u16,
        hwc_msg_id: u16,
        msg_size: u32,
    }

    struct DevId[4] {
        kind: DeviceType,
        instance: u16,
    }

    struct RequestHeader[40] {
        req: MsgHeader,
        /// The reply that the driver expects.
        resp: MsgHeader,
        dev_id: DevId,
        activity_id: u32,
    }

    struct ReplyHeader[32] {
        response: MsgHeader,
        dev_id: DevId,
        activity_id: u32,
        status: StatusCode,
        reserved: u32,
    }
}

/// A request, copied out of guest memory.
pub struct Request<'a> {
    pub header: RequestHeader,
    /// The whole message, header included.
    bytes: &'a [u8],
    /// Where the fields of its version end.
    end: usize,
}

impl<'a> Request<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let (header, _) = RequestHeader::read_from_prefix(bytes).map_err(|_| Refusal::Short {
            got: bytes.len(),
            needed: size_of::<RequestHeader>(),
        })?;
        let bytes = bytes.get(..header.req.msg_size as usize).unwrap_or(bytes);
        let end = bytes.len();
        Ok(Self { header, bytes, end })
    }

    /// Its version has a body of `size` bytes. What follows is none of its fields.
    pub fn limit_to(&mut self, size: usize) -> Result<(), Refusal> {
        self.slice(size_of::<RequestHeader>(), size)?;
        self.end = size_of::<RequestHeader>() + size;
        Ok(())
    }

    /// The header and the fields.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.end]
    }

    pub fn opcode(&self) -> Opcode {
        self.header.req.msg_type
    }

    /// What follows the header. Fields that its version lacks are zero.
    pub fn body<T: Layout>(&self) -> Result<T, Refusal> {
        let start = size_of::<RequestHeader>();
        self.slice(start, T::OLDEST_SIZE)?;
        let mut body = T::new_zeroed();
        let length = size_of::<T>().min(self.end - start);
        body.as_mut_bytes()[..length].copy_from_slice(&self.bytes[start..][..length]);
        Ok(body)
    }

    /// Whether the request is of a version that has every field of `T`.
    pub fn holds_all_of<T: Layout>(&self) -> bool {
        self.end >= size_of::<RequestHeader>() + size_of::<T>()
    }

    /// The `count` 64-bit values that follow a body of type `T`.
    pub fn list_after<T: Layout>(&self, count: u32) -> Result<Vec<u64>, Refusal> {
        self.list_at(size_of::<RequestHeader>() + size_of::<T>(), count)
    }

    /// The `count` 64-bit values at `offset` from the start of the message.
    pub fn list_at(&self, offset: usize, count: u32) -> Result<Vec<u64>, Refusal> {
        let (values, _) = self.slice(offset, count as usize * 8)?.as_chunks();
        Ok(values.iter().copied().map(u64::from_le_bytes).collect())
    }

    fn slice(&self, offset: usize, length: usize) -> Result<&[u8], Refusal> {
        let (got, needed) = (self.bytes.len(), offset + length);
        self.bytes
            .get(offset..needed)
            .ok_or(Refusal::Short { got, needed })
    }
}

/// A handler's answer, before it is given a header.
pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Reply {
    /// Success, with nothing to tell.
    pub const DONE: Self = Self::bare(StatusCode::SUCCESS);

    pub const fn bare(status: StatusCode) -> Self {
        let body = Vec::new();
        Self { status, body }
    }

    pub fn new(body: impl Layout) -> Self {
        Self {
            status: StatusCode::SUCCESS,
            body: body.as_bytes().to_vec(),
        }
    }

    pub fn status_in(encoded: &[u8]) -> StatusCode {
        ReplyHeader::read_from_prefix(encoded)
            .map_or(StatusCode::UNSUCCESSFUL, |(header, _)| header.status)
    }

    /// The reply in exactly the size that `request` asked for: the driver rejects a longer
    /// one, and for Ethernet a shorter one too. It claims no version above `newest`.
    pub fn encode(&self, request: &RequestHeader, newest: u16) -> Vec<u8> {
        let size =
            (request.resp.msg_size as usize).clamp(size_of::<ReplyHeader>(), MAX_MESSAGE_SIZE);
        let header = ReplyHeader {
            response: MsgHeader {
                msg_version: request.resp.msg_version.min(newest),
                msg_size: size as u32,
                ..request.req
            },
            dev_id: request.dev_id,
            activity_id: request.activity_id,
            status: self.status,
            reserved: 0,
        };
        let mut bytes = [header.as_bytes(), &self.body].concat();
        bytes.resize(size, 0);
        bytes
    }
}
