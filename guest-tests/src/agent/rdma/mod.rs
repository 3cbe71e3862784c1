//! RDMA through the kernel's own interfaces, as rdma-core uses them.

/// The bytes of a structure that has no padding, from its fields.
macro_rules! fields {
    ($($field:expr),* $(,)?) => {
        [$(zerocopy::IntoBytes::as_bytes(&$field)),*].concat()
    };
}

mod answer;
mod call;
mod cm;
mod connection;
mod context;
mod mapping;
mod messages;
mod methods;
mod objects;

pub use self::call::perform;
pub use self::connection::{close_connections, connect_and_disconnect, open_connection};
pub use self::context::{await_gid, query};
pub use self::objects::make_and_destroy;
