//! One worker's guest, which goes from run to run.

use std::path::{Path, PathBuf};

use crate::guest::Guest;
use crate::made;
use crate::output::say;

/// `T` is what a caller remembers of a run. The guest's logs go with this unless they are kept.
pub struct Station<T> {
    pub(super) guest: Option<Guest>,
    pub(super) folder: PathBuf,
    keeps_logs: bool,
    /// The runs that the guest has come through.
    pub history: Vec<T>,
}

impl<T> Default for Station<T> {
    fn default() -> Self {
        Self {
            guest: None,
            folder: PathBuf::new(),
            keeps_logs: false,
            history: Vec::new(),
        }
    }
}

impl<T> Station<T> {
    pub fn keeping_logs_in(folder: &Path) -> Self {
        let mut station = Self::default();
        (station.folder, station.keeps_logs) = (folder.to_owned(), true);
        station
    }

    pub fn has_guest(&self) -> bool {
        self.guest.is_some()
    }

    /// Has the next run start a guest, with its logs in `folder`, unless there is one whose history `fits`.
    pub fn prepare(&mut self, folder: PathBuf, fits: impl FnOnce(&[T]) -> bool) {
        if !self.has_guest() || !fits(&self.history) {
            *self = Self::default();
            self.folder = folder;
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn end_guest(&mut self) {
        self.guest = None;
    }

    /// Ends the guest, and leaves its logs at `place`.
    pub fn keep_logs(&mut self, place: &Path) {
        self.end_guest();
        self.keeps_logs = true;
        if self.folder != place
            && let Err(error) = made::move_to(&self.folder, place)
        {
            say(&format!("{error:#}"));
        }
    }
}

impl<T> Drop for Station<T> {
    fn drop(&mut self) {
        self.end_guest();
        if !self.keeps_logs {
            made::remove(&self.folder);
        }
    }
}
