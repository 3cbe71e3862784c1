//! MSI-X vectors, delivered through the client's eventfds.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use manasim_device::MSIX_VECTORS;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

#[derive(Default)]
struct Vector {
    eventfd: Option<File>,
    /// Raised while it had no eventfd. An EQ is armed only once, so a lost
    /// interrupt would stall it for good.
    pending: bool,
}

pub struct Interrupts {
    vectors: [Vector; MSIX_VECTORS as usize],
}

impl Default for Interrupts {
    fn default() -> Self {
        let vectors = std::array::from_fn(|_| Vector::default());
        Self { vectors }
    }
}

impl Interrupts {
    pub fn connect(&mut self, vector: u16, eventfd: Option<File>) -> Result<()> {
        if let Some(eventfd) = &eventfd {
            // The client could have sent a pipe that nobody reads.
            fcntl(eventfd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        let slot = &mut self.vectors[usize::from(vector)];
        slot.eventfd = eventfd;
        if slot.pending {
            self.raise(vector);
        }
        Ok(())
    }

    pub fn raise(&mut self, vector: u16) {
        let slot = &mut self.vectors[usize::from(vector)];
        slot.pending = slot.eventfd.is_none();
        if let Some(mut eventfd) = slot.eventfd.as_ref()
            && let Err(error) = eventfd.write(&1u64.to_ne_bytes())
        {
            log::warn!("cannot raise vector {vector}: {error}");
        }
    }

    pub fn forget_pending(&mut self) {
        self.vectors
            .iter_mut()
            .for_each(|slot| slot.pending = false);
    }
}
