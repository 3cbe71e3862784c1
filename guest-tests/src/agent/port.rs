//! The virtio serial ports that lead to the host.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::libc::ENODEV;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const DEADLINE: Duration = Duration::from_secs(60);

/// It is opened again if it goes, as it does while the guest sleeps.
#[derive(Clone)]
pub struct Port {
    name: String,
    file: Arc<Mutex<Arc<File>>>,
}

impl Port {
    pub fn open(name: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            file: Arc::new(Mutex::new(Arc::new(await_port(name)?))),
        })
    }

    fn slot(&self) -> MutexGuard<'_, Arc<File>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_file(&self, mut work: impl FnMut(&File) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let file = self.slot().clone();
            match work(&file) {
                Err(error) if error.raw_os_error() == Some(ENODEV) => {}
                outcome => return outcome,
            }
            let mut slot = self.slot();
            // Another thread may have been first.
            if Arc::ptr_eq(&slot, &file) {
                *slot = Arc::new(await_port(&self.name).map_err(io::Error::other)?);
            }
        }
    }
}

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_file(|mut file| file.read(buffer))
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_file(|mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The kernel adds, names and connects ports in the background. Its uevents could have
/// come before init started, so this looks until the port is there.
fn await_port(name: &str) -> Result<File> {
    let deadline = Instant::now() + DEADLINE;
    loop {
        let ports = fs::read_dir("/sys/class/virtio-ports");
        let found = ports
            .context("the kernel needs CONFIG_VIRTIO_CONSOLE=y")?
            .flatten()
            .filter(|port| {
                fs::read_to_string(port.path().join("name")).is_ok_and(|found| found.trim() == name)
            })
            .find_map(|port| open_if_connected(&Path::new("/dev").join(port.file_name())));
        if let Some(file) = found {
            return Ok(file);
        }
        ensure!(
            Instant::now() < deadline,
            "no port {name}; the kernel needs CONFIG_VIRTIO_PCI=y"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Until then a read would find an end of file.
fn open_if_connected(device: &Path) -> Option<File> {
    let file = File::options().read(true).write(true).open(device).ok()?;
    let hang_up = PollFd::new(file.as_fd(), PollFlags::empty());
    (poll(&mut [hang_up], PollTimeout::ZERO) == Ok(0)).then_some(file)
}
