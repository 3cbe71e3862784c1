//! Tests in which a small driver works the device, with no VM.

mod any_input;
mod any_peer;
mod ethernet;
mod faults;
mod frames;
mod function;
mod gdma;
mod ledger;
mod lossy_link;
mod pacing;
mod port;
mod rdma;
mod reset;
mod transport;
