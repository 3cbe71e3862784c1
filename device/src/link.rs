//! Telling the driver of the link's state.

use crate::io::Io;
use crate::protocol::bootstrap::{InitData, ReconfigKey};
use crate::protocol::gdma::DRV_CAP_HW_VPORT_LINK_AWARE;
use crate::protocol::queue::EqeType;
use crate::session::Session;

impl Session {
    /// Posts an event for each port if the driver understands it and has not been told.
    ///
    /// Linux takes a new link to be up, and drops events until its ports
    /// exist. So none is posted before a port has been configured.
    pub fn announce_link(&mut self, io: &mut Io) {
        let is_aware = self.gdma.driver_capabilities & DRV_CAP_HW_VPORT_LINK_AWARE != 0;
        if self.announced_link == Some(io.link_up)
            || !is_aware
            || !self.ethernet.has_configured_port()
        {
            return;
        }
        let key = if io.link_up {
            ReconfigKey::HW_LINK_CONNECT
        } else {
            ReconfigKey::HW_LINK_DISCONNECT
        };
        for port in (0..).take_while(|&port| self.ethernet.has_port(port)) {
            let data = InitData::new()
                .with_key(key.0)
                .with_value(port as u32)
                .into();
            let posted =
                self.gdma
                    .queues
                    .post_event(io, self.hwc.eq, EqeType::HWC_SOC_RECONFIG_DATA, data);
            io.check("a link event", posted);
        }
        self.announced_link = Some(io.link_up);
    }
}
