//! What the server does for each command.

use manasim_device::{ServiceError, ServiceEvent};
use serde_json::{Map, Value, json};

use super::protocol::{Failure, Order, Query, StatusResult, VERSION};
use crate::debugger::NO_DEBUGGER;
use crate::footprint::Footprint;
use crate::nic::Nic;

impl From<Order> for ServiceEvent {
    fn from(order: Order) -> Self {
        match order {
            Order::Reset {} => Self::Reset,
            Order::FpgaReconfig {} => Self::FpgaReconfig,
            Order::RdmaSuspend {} => Self::RdmaSuspend,
            Order::RdmaResume {} => Self::RdmaResume,
            Order::LinkDown {} => Self::LinkDown,
            Order::LinkUp {} => Self::LinkUp,
            Order::Flr {} => Self::Flr,
            Order::HwcDead {} => Self::HwcDead,
            Order::HwcTimeout { ms } => Self::HwcTimeout { ms },
            Order::TxStall {} => Self::TxStall,
            Order::Release {} => Self::Release,
            Order::QpFatal { qpn } => Self::QpFatal { qpn },
        }
    }
}

pub fn execute(mut request: Map<String, Value>, nic: &mut Nic) -> Result<Value, Failure> {
    if request.remove("version") != Some(VERSION.into()) {
        let message = format!("this manasim takes requests with \"version\": {VERSION}");
        return Err(Failure::new("unsupported-version", message));
    }
    let name = request.get("command").and_then(Value::as_str);
    let is_order = name.is_some_and(<Order as clap::Subcommand>::has_subcommand);
    let bad = |error| Failure::new("bad-request", error);
    // Whatever the guest did before it asked should show.
    nic.run();
    let result = if is_order {
        order(serde_json::from_value(request.into()).map_err(bad)?, nic)
    } else {
        query(serde_json::from_value(request.into()).map_err(bad)?, nic)
    };
    nic.run();
    result
}

fn query(query: Query, nic: &mut Nic) -> Result<Value, Failure> {
    Ok(match query {
        Query::Status {} => json!(StatusResult {
            attached: nic.attached,
            process: Footprint::of_this_process(),
            dma_mappings: nic.bus.memory.mapping_count(),
            device: nic.device.status(),
            wires: nic.network.status(),
        }),
        Query::FaultAdd { rule } if rule.call_site().is_some() && nic.debugger.is_none() => {
            return Err(Failure::new("inapplicable", NO_DEBUGGER));
        }
        Query::Reach { .. } if nic.debugger.is_none() => {
            return Err(Failure::new("inapplicable", NO_DEBUGGER));
        }
        Query::Reach { site, ticket } => json!(nic.device.reach(&site, ticket)),
        Query::FaultAdd { rule } => {
            let checked = nic.device.check_fault(&rule);
            checked.map_err(|why| Failure::new("bad-request", why))?;
            let id = nic
                .device
                .add_fault(rule)
                .map_err(|error| Failure::new("too-many-rules", error))?;
            json!({"id": id})
        }
        Query::FaultList {} => json!({"faults": nic.device.status().faults}),
        Query::FaultClear {} => {
            nic.device.clear_faults();
            json!({})
        }
    })
}

fn order(order: Order, nic: &mut Nic) -> Result<Value, Failure> {
    let event = ServiceEvent::from(order);
    let outcome = nic.device.order(&mut nic.bus, event);
    outcome.map(|()| json!({})).map_err(|error| {
        let code = match error {
            ServiceError::NoDriver => "no-driver",
            ServiceError::InService => "in-service",
            ServiceError::Inapplicable(_) => "inapplicable",
            _ => "undeliverable",
        };
        Failure::new(code, format_args!("cannot order {}: {error}", event.name()))
    })
}
