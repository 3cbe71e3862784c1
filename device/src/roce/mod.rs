//! RoCEv2 packets, and the frames around them.

pub mod frame;
pub mod icrc;
pub mod packet;
pub mod psn;
