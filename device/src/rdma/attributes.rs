//! What `SET_QP_STATE` sets. The driver passes it on unchecked.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::addresses::{Addresses, reversed_mac};
use super::limits::MAX_OUTSTANDING_READS;
use crate::protocol::RqId;
use crate::protocol::rnic::qp_attr::*;
use crate::protocol::rnic::{
    AhAttr, QP_ACCESS_REMOTE_READ, QP_ACCESS_REMOTE_WRITE, QpState, QpType, SetQpStateReq, SgidType,
};
use crate::protocol::roce::GSI_QKEY;
use crate::refusal::{Refusal, require, require_flags};
use crate::roce::frame::{Hosts, Path};
use crate::roce::psn::Psn;

/// The `rnr_retry` that stands for no limit.
pub const RNR_RETRY_FOREVER: u32 = 7;

#[derive(Clone, Copy)]
pub struct Attributes {
    pub state: QpState,
    pub path: Option<Path>,
    /// In bytes.
    pub mtu: u32,
    pub dest_qpn: RqId,
    pub rq_psn: Psn,
    pub sq_psn: Psn,
    pub qkey: u32,
    pub access: u32,
    pub max_rd_atomic: u32,
    pub max_dest_rd_atomic: u32,
    pub retry_cnt: u32,
    pub rnr_retry: u32,
    pub min_rnr_timer: u8,
    local_ack_timeout: u8,
}

impl Default for Attributes {
    /// Permissive in what the request's first version has no fields for.
    fn default() -> Self {
        Self {
            state: QpState::RESET,
            path: None,
            mtu: 4096,
            dest_qpn: RqId(0),
            rq_psn: Psn::default(),
            sq_psn: Psn::default(),
            qkey: GSI_QKEY,
            access: QP_ACCESS_REMOTE_READ | QP_ACCESS_REMOTE_WRITE,
            max_rd_atomic: MAX_OUTSTANDING_READS,
            max_dest_rd_atomic: MAX_OUTSTANDING_READS,
            retry_cnt: 0,
            rnr_retry: 0,
            min_rnr_timer: 0,
            local_ack_timeout: 14,
        }
    }
}

impl Attributes {
    /// How long to wait for a response, if not for ever.
    pub fn ack_timeout(&self) -> Option<Duration> {
        (self.local_ack_timeout > 0).then(|| Duration::from_nanos(4096 << self.local_ack_timeout))
    }

    /// The attributes after `request`, of which `is_whole` says that it has every field.
    pub fn modified(
        mut self,
        kind: QpType,
        request: &SetQpStateReq,
        is_whole: bool,
        addresses: &Addresses,
    ) -> Result<Self, Refusal> {
        let mask = request.attr_mask;
        require_flags("attr_mask", mask, ALL)?;
        let has = |bit| mask & bit != 0;
        let next = if has(STATE) {
            request.qp_state
        } else {
            self.state
        };
        let (required, optional) = transition(kind, self.state, next)
            .ok_or_else(|| Refusal::unexpected("qp_state", next.0, QpState::NAMES))?;
        let is_valid =
            mask & required == required && mask & !(required | optional | STATE | CUR_STATE) == 0;
        require(is_valid, "attr_mask", mask)?;
        if next == QpState::RESET {
            return Ok(Self::default());
        }
        self.state = next;

        let at_most =
            |most: u32, field, value: u32| require(value <= most, field, value).map(|()| value);
        if has(AV) {
            self.path = Some(path(&request.ah_attr, addresses)?);
        }
        if has(PATH_MTU) {
            require(
                (1..=5).contains(&request.path_mtu),
                "path_mtu",
                request.path_mtu,
            )?;
            self.mtu = 128 << request.path_mtu;
        }
        if has(DEST_QPN) {
            self.dest_qpn = RqId(at_most(0xff_ffff, "dest_qpn", request.dest_qpn)?);
        }
        if has(RQ_PSN) {
            self.rq_psn = Psn::new(request.rq_psn);
        }
        if has(SQ_PSN) {
            self.sq_psn = Psn::new(request.sq_psn);
        }
        if has(MAX_DEST_RD_ATOMIC) {
            let reads = at_most(
                MAX_OUTSTANDING_READS,
                "max_dest_rd_atomic",
                request.max_dest_rd_atomic,
            )?;
            self.max_dest_rd_atomic = reads.max(1);
        }
        if has(RETRY_CNT) {
            self.retry_cnt = at_most(7, "retry_cnt", request.retry_cnt)?;
        }
        if has(RNR_RETRY) {
            self.rnr_retry = at_most(RNR_RETRY_FOREVER, "rnr_retry", request.rnr_retry)?;
        }
        if has(MIN_RNR_TIMER) {
            self.min_rnr_timer = at_most(31, "min_rnr_timer", request.min_rnr_timer)? as u8;
        }
        if is_whole && has(QKEY) {
            self.qkey = request.qkey;
        }
        if is_whole && has(ACCESS_FLAGS) {
            self.access = request.qp_access_flags;
        }
        if is_whole && has(TIMEOUT) {
            self.local_ack_timeout =
                at_most(31, "local_ack_timeout", request.local_ack_timeout.into())? as u8;
        }
        if is_whole && has(MAX_QP_RD_ATOMIC) {
            self.max_rd_atomic = at_most(
                MAX_OUTSTANDING_READS,
                "max_rd_atomic",
                request.max_rd_atomic.into(),
            )?
            .max(1);
        }
        Ok(self)
    }
}

/// The attributes that a change of state needs and those that it allows, from
/// the InfiniBand specification. The device has no alternate paths.
fn transition(kind: QpType, from: QpState, to: QpState) -> Option<(u64, u64)> {
    let only = |kinds: &[QpType], bits| if kinds.contains(&kind) { bits } else { 0 };
    let connected = |bits| only(&[QpType::RC, QpType::UC], bits);
    let reliable = |bits| only(&[QpType::RC], bits);
    let rights = connected(ACCESS_FLAGS) | only(&[QpType::UD, QpType::GSI], QKEY);
    let initial = rights | PKEY_INDEX | only(&[QpType::RC, QpType::UC, QpType::UD], PORT);
    let running = rights | connected(PATH_MIG_STATE) | reliable(MIN_RNR_TIMER);
    Some(match (from, to) {
        (_, QpState::RESET) => (0, 0),
        (QpState::RESET, QpState::INIT) => (initial, 0),
        (QpState::RESET, _) => return None,
        (_, QpState::ERR) => (0, 0),
        (QpState::INIT, QpState::INIT) => (0, initial),
        (QpState::INIT, QpState::RTR) => (
            connected(AV | PATH_MTU | DEST_QPN | RQ_PSN)
                | reliable(MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER),
            rights | PKEY_INDEX,
        ),
        (QpState::RTR, QpState::RTS) => (
            SQ_PSN | reliable(TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC),
            running,
        ),
        (QpState::RTS | QpState::SQD | QpState::SQE, QpState::RTS) => (0, running),
        (QpState::RTS, QpState::SQD) => (0, EN_SQD_ASYNC_NOTIFY),
        (QpState::SQD, QpState::SQD) => (0, running | reliable(TIMEOUT | RETRY_CNT | RNR_RETRY)),
        _ => return None,
    })
}

fn path(attr: &AhAttr, addresses: &Addresses) -> Result<Path, Refusal> {
    let [source, destination] =
        [attr.src_addr, attr.dest_addr].map(|gid| Ipv6Addr::from(u128::from_le_bytes(gid)));
    let hosts = match (
        SgidType(attr.src_addr_type.into()),
        source.to_ipv4_mapped(),
        destination.to_ipv4_mapped(),
    ) {
        (SgidType::IPV4, Some(source), Some(destination)) => Hosts::V4(source, destination),
        (SgidType::IPV6, None, None) => Hosts::V6(source, destination),
        (other, ..) => {
            return Err(Refusal::unexpected(
                "src_addr_type",
                other.0,
                SgidType::NAMES,
            ));
        }
    };
    let source_mac = reversed_mac(attr.src_mac);
    Ok(Path {
        port: addresses.port_of(source_mac, hosts.source())?,
        source_mac,
        dest_mac: reversed_mac(attr.dest_mac),
        hosts,
        source_port: attr.src_port,
        hop_limit: attr.hop_limit,
        dscp: attr.traffic_class,
        flow_label: attr.flow_label,
    })
}
