//! The requests of a physical function, whose driver makes its own vPorts.
//!
//! `REGISTER_HW_PORT` names no port. So such a vPort is cabled only when a
//! filter gives it the address of one.

use super::{Ethernet, Vport, VportIndex};
use crate::config::Function;
use crate::mac::MacAddress;
use crate::protocol::eth::{RegisterFilterReq, RegisterHwVportReq};
use crate::protocol::message::{Opcode, Reply, Request};
use crate::protocol::{FilterHandle, Name, VportHandle};
use crate::refusal::{Refusal, require};

impl Ethernet {
    pub(super) fn serve_pf(&mut self, request: &Request) -> Result<Reply, Refusal> {
        if self.function == Function::Vf {
            return Err(Refusal::Unsupported("a PF's request on a VF"));
        }
        match request.opcode() {
            Opcode::REGISTER_HW_PORT => self.register_vport(&request.body()?),
            Opcode::DEREGISTER_HW_PORT => self.deregister_vport(request.body()?),
            Opcode::REGISTER_FILTER => self.register_filter(&request.body()?),
            _ => self.deregister_filter(request.body()?),
        }
    }

    fn register_vport(&mut self, _: &RegisterHwVportReq) -> Result<Reply, Refusal> {
        let mut spare = (self.ports.len()..self.vports.len()).map(VportIndex);
        let spare = spare.find(|index| !self.vport_handles.values().any(|used| used == index));
        let handle = self
            .vport_handles
            .insert(spare.ok_or(Refusal::Exhausted("vPort"))?)?;
        Ok(Reply::new(handle))
    }

    fn deregister_vport(&mut self, handle: VportHandle) -> Result<Reply, Refusal> {
        let index = self.vport_index(handle)?;
        require(index.0 >= self.ports.len(), "hw_vport_handle", handle.0)?;
        if self.vports[index.0].port.is_some()
            || self.wq_objects.values().any(|wq| wq.vport == index)
        {
            let (kind, id) = (VportHandle::KIND, handle.0);
            return Err(Refusal::InUse { kind, id });
        }
        self.vport_handles.remove(handle)?;
        self.vports[index.0] = Vport::default();
        Ok(Reply::DONE)
    }

    fn register_filter(&mut self, request: &RegisterFilterReq) -> Result<Reply, Refusal> {
        let index = self.vport_index(request.vport)?;
        require(
            self.vports[index.0].port.is_none(),
            "vport",
            request.vport.0,
        )?;
        let port = self
            .ports
            .iter()
            .position(|port| port.mac == MacAddress(request.mac_addr));
        let port = port.ok_or(Refusal::unknown_feature("for an address that no port has"))?;
        if self.filters.values().any(|&filtered| filtered == port) {
            return Err(Refusal::WrongState("the address has a filter already"));
        }
        let handle = self.filters.insert(port)?;
        self.ports[port].receiver = index;
        self.vports[index.0].port = Some(port);
        Ok(Reply::new(handle))
    }

    fn deregister_filter(&mut self, handle: FilterHandle) -> Result<Reply, Refusal> {
        let port = self.filters.remove(handle)?;
        let index = std::mem::replace(&mut self.ports[port].receiver, VportIndex(port));
        self.vports[index.0].port = None;
        Ok(Reply::DONE)
    }
}
