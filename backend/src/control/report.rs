//! The device's status in words.

use std::fmt::Display;

use manasim_device::{FaultStatus, Finding, Limit, PortStatus, RdmaStatus, State, Traffic};

use super::StatusResult;
use crate::wire::WireStatus;

pub fn describe(status: &StatusResult) -> String {
    let device = &status.device;
    let state = match device.state {
        _ if !status.attached => "waiting for QEMU",
        State::Running => "running",
        State::InService => "in a service reset",
        _ => "waiting for a driver",
    };
    let objects = &device.objects;
    let mut rows = vec![
        row("state", state),
        row("link", if device.link_up { "up" } else { "down" }),
        row("generation", device.generation),
        row("service resets", device.service_resets),
        row("requests", device.requests),
        row("refusals", device.refusals),
    ];
    rows.extend(
        device
            .last_refusal
            .iter()
            .map(|text| row("last refusal", text)),
    );
    rows.push(row(
        "queues",
        format!(
            "{} EQs, {} CQs, {} SQs, {} RQs",
            objects.eqs, objects.cqs, objects.sqs, objects.rqs
        ),
    ));
    rows.push(row(
        "memory",
        format!(
            "{} PDs, {} MRs, {} DMA regions, {} doorbell pages",
            objects.pds, objects.mrs, objects.dma_regions, objects.doorbell_pages
        ),
    ));
    let ports = device.ports.iter().enumerate();
    rows.extend(ports.map(|(index, port)| row(&format!("port {index}"), describe_port(port))));
    rows.extend(status.wires.iter().map(describe_wire));
    rows.extend(device.rdma.iter().flat_map(describe_rdma));
    rows.extend(
        device
            .faults
            .iter()
            .map(|fault| row("fault", describe_fault(fault))),
    );
    rows.extend(
        device
            .findings
            .iter()
            .map(|finding| describe_finding("finding", finding)),
    );
    if device.findings_lost > 0 {
        rows.push(row("findings lost", device.findings_lost));
    }
    rows.extend(
        device
            .doubts
            .iter()
            .map(|doubt| describe_finding("doubt", doubt)),
    );
    rows.extend(device.limits.iter().map(describe_limit));
    if device.audited_generation > 0 {
        rows.push(row(
            "leak check",
            format!("of generation {}", device.audited_generation),
        ));
    }
    rows.concat()
}

fn describe_finding(label: &str, finding: &Finding) -> String {
    match finding.count {
        1 => row(label, &finding.text),
        count => row(label, format!("{} ({count} times)", finding.text)),
    }
}

fn describe_limit(limit: &Limit) -> String {
    let outcome = if limit.is_refused {
        "refused"
    } else {
        "carried out as the known version"
    };
    row("limit", format!("{} ({outcome})", limit.text))
}

pub fn describe_fault(fault: &FaultStatus) -> String {
    let cleared = if fault.cleared { ", cleared" } else { "" };
    format!(
        "{}: {} (seen {}, fired {}{cleared})",
        fault.id, fault.rule, fault.seen, fault.fired
    )
}

fn row(label: &str, value: impl Display) -> String {
    format!("{:<16}{value}\n", format!("{label}:"))
}

fn describe_port(port: &PortStatus) -> String {
    let counters = &port.counters;
    let frames = |traffic: &Traffic| traffic.total().frames;
    format!(
        "{}, {}, {} frames sent, {} received, {} dropped",
        port.mac,
        if port.rx_enabled { "up" } else { "down" },
        frames(&counters.tx),
        frames(&counters.rx),
        counters.dropped(),
    )
}

fn describe_wire(wire: &WireStatus) -> String {
    let place = wire
        .port
        .map_or("switch wire".into(), |port| format!("port {port} wire"));
    let counters = &wire.counters;
    let text = format!(
        "{}, {}, {} frames sent, {} received, {} dropped, {} garbage",
        wire.wire,
        if wire.connected {
            "connected"
        } else {
            "no peer"
        },
        counters.sent,
        counters.received,
        counters.dropped,
        counters.garbage,
    );
    row(&place, text)
}

fn describe_rdma(rdma: &RdmaStatus) -> Vec<String> {
    let macs = rdma.macs.iter().map(|mac| row("rdma mac", mac));
    let addresses = rdma
        .addresses
        .iter()
        .map(|address| row("rdma address", address));
    let queue_pairs = rdma.queue_pairs.iter();
    let queue_pairs = queue_pairs.map(|qp| {
        let why = qp
            .error
            .as_ref()
            .map(|error| format!(", by {error}"))
            .unwrap_or_default();
        row(
            "rdma qp",
            format!("{} {} {}{why}", qp.qpn, qp.kind, qp.state),
        )
    });
    macs.chain(addresses).chain(queue_pairs).collect()
}
