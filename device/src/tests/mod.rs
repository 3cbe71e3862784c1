//! Tests in which a small driver works the device, with no VM.

mod any_input;
mod doubts;
mod ethernet;
mod faults;
mod function;
mod gdma;
mod ledger;
mod lossy_link;
mod pacing;
mod rdma;
mod reset;
mod rule_names;
mod trace;
mod transport;
