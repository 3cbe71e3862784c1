//! Tests of the `manasim` program, through its sockets.

mod control;
mod lifecycle;
mod server;
mod vfio;
mod wires;
