//! The first arguments that select the program's other roles.

pub const DEVICE_ROLE: &str = "manasim";
pub const AGENT_ROLE: &str = "guest-agent";
