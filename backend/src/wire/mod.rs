//! What the ports are cabled to.

mod capture;
mod frame_queue;
mod interface;
mod network;
mod spec;
mod stream;
mod switch;
mod tap;
mod vhost_relay;
mod vhost_user;

pub use self::capture::Capture;
pub use self::frame_queue::FrameQueue;
pub use self::network::{Network, WireStatus};
pub use self::spec::{Cabling, WireSpec};
