//! A log file that a guest cannot grow without bound.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

pub const MAX_LOG_SIZE: u64 = 64 << 20;

/// Copies `source` to its end. What is beyond the limit or finds the disk full is dropped.
pub fn copy_to_log(mut source: impl Read, mut log: impl Write) {
    if matches!(
        io::copy(&mut source.by_ref().take(MAX_LOG_SIZE), &mut log),
        Ok(MAX_LOG_SIZE)
    ) {
        let _ = log.write_all(b"\nthe log ends here, because it is too long\n");
    }
    let _ = io::copy(&mut source, &mut io::sink());
}

pub(crate) struct Log {
    /// Closes once all has been written.
    done: Receiver<()>,
}

impl Log {
    pub fn create(path: &Path) -> io::Result<(Self, PipeWriter)> {
        let (file, (source, writer), (sender, done)) =
            (File::create(path)?, io::pipe()?, mpsc::channel());
        std::thread::spawn(move || {
            copy_to_log(source, file);
            drop(sender);
        });
        Ok((Self { done }, writer))
    }

    /// To be called once the writers have ended.
    pub fn wait_until_written(&self) {
        let _ = self.done.recv_timeout(Duration::from_secs(30));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_and_a_full_disk_hold_up_no_writer() {
        let (mut flood, mut log) = (io::repeat(b'x').take(2 * MAX_LOG_SIZE), Vec::new());
        copy_to_log(&mut flood, &mut log);
        assert!(
            flood.limit() == 0
                && log.ends_with(b"too long\n")
                && log.len() < MAX_LOG_SIZE as usize + 100
        );

        let mut flood = io::repeat(b'x').take(1 << 20);
        copy_to_log(&mut flood, &mut [0; 10][..]);
        assert_eq!(flood.limit(), 0);
    }
}
