//! What the RDMA adapter advertises and enforces. Real hardware's limits are not public.

use crate::protocol::queue::MAX_SQE_SIZE;

pub const MAX_QUEUE_SIZE: u32 = 8 << 20;
/// The driver derives this from the queue size, for WRs and for CQEs.
pub const MAX_ENTRIES: u32 = MAX_QUEUE_SIZE / MAX_SQE_SIZE;
/// One fewer than a WQE holds, because a WRITE's immediate takes the room of one.
pub const MAX_SEND_SGES: u32 = 29;
pub const MAX_RECV_SGES: u32 = 15;
pub const MAX_OUTSTANDING_READS: u32 = 16;
pub const MAX_MESSAGE_SIZE: u32 = 16 << 20;
/// The packets that a requester may have unacknowledged.
pub const WINDOW: u32 = 128;
