//! RoCEv2 packets, and the frames around them.

pub mod frame;
pub mod packet;
pub mod psn;
