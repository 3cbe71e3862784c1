//! Ending the event loop from within.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context, Result};
use event_manager::{EventOps, Events};

/// Lets a subscriber end the event loop.
#[derive(Clone, Default)]
pub struct Stop(Rc<Cell<Option<Result<()>>>>);

impl Stop {
    pub fn with(&self, outcome: Result<()>) {
        self.0.set(Some(outcome));
    }

    /// How the loop is to end, if it is.
    pub fn take(&self) -> Option<Result<()>> {
        self.0.take()
    }

    /// Starts to watch a descriptor without which the server is of no use.
    pub fn unless_added(&self, ops: &mut EventOps, events: Events) {
        if let Err(error) = ops.add(events) {
            self.with(Err(error).context("cannot wait for events"));
        }
    }
}
