//! Sends during a service reset, of which none reaches the wire.

use crate::config::{Sends, TxInService};
use crate::gdma::queues::{Client, Queues};
use crate::io::Io;
use crate::protocol::SqId;
use crate::protocol::eth::CqeType;
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::VendorError;
use crate::{eth, rdma};

/// Ends the next send of `sq` as the setting says, and arranges for the one after.
pub fn flush_send(
    io: &mut Io,
    queues: &mut Queues,
    sends: Sends,
    cabling: &[Option<usize>],
    client: Client,
    sq: SqId,
) {
    let flushed = match client {
        Client::Ethernet(vport) if sends.tx != TxInService::Stalls => {
            let outcome = if sends.tx == TxInService::Fails {
                CqeType::TX_VF_DISABLED
            } else {
                CqeType::TX_OKAY
            };
            eth::discard_send(io, queues, cabling[vport.0], sq, outcome)
        }
        Client::Rdma(_, QpType::GSI) if sends.gsi != TxInService::Stalls => {
            let code = if sends.gsi == TxInService::Fails {
                VendorError::TX_GDMA_INVALID_STATE
            } else {
                VendorError::OK
            };
            rdma::discard_datagram(io, queues, sq, code)
        }
        _ => return,
    };
    io.check("a send during the service reset", flushed);
    queues.schedule(sq);
}
