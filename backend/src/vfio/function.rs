//! The NIC in VFIO's terms: regions, IRQs, DMA mappings and reset.

use std::fs::{self, File};
use std::io;

use anyhow::{Context, Result, bail, ensure};
use manasim_device::{MSIX_VECTORS, Region};
use nix::sys::stat::{major, minor};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::memory::{Permissions, Source};
use crate::nic::SharedNic;

pub fn region_at(index: u32) -> Option<Region> {
    match index {
        VFIO_PCI_BAR0_REGION_INDEX => Some(Region::Bar0),
        VFIO_PCI_BAR2_REGION_INDEX => Some(Region::Bar2),
        VFIO_PCI_CONFIG_REGION_INDEX => Some(Region::Config),
        _ => None,
    }
}

pub struct Function {
    nic: SharedNic,
    client_pid: i32,
}

impl Function {
    pub fn new(nic: SharedNic, client_pid: i32) -> Self {
        Self { nic, client_pid }
    }

    /// None can be mapped: one that could would stop QEMU from posting writes.
    pub fn regions() -> Vec<ServerRegion> {
        let describe = |index| {
            let region = region_at(index);
            let region_info = vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                index,
                flags: region.map_or(0, |_| {
                    VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
                }),
                size: region.map_or(0, Region::size),
                ..Default::default()
            };
            ServerRegion {
                region_info,
                sparse_areas: Vec::new(),
                mmap_fd: None,
            }
        };
        (0..VFIO_PCI_NUM_REGIONS).map(describe).collect()
    }

    pub fn irqs() -> Vec<IrqInfo> {
        let describe = |index| IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: irq_count(index),
        };
        (0..VFIO_PCI_NUM_IRQS).map(describe).collect()
    }

    /// With `share=off`, QEMU sends the file of its RAM but works on a copy.
    /// Only its list of mappings shows that, where we may read it.
    fn client_shares(&self, device: u64, inode: u64) -> bool {
        let maps =
            fs::read_to_string(format!("/proc/{}/maps", self.client_pid)).unwrap_or_default();
        let identity = format!(" {:02x}:{:02x} {inode} ", major(device), minor(device));
        !maps
            .lines()
            .any(|line| line.contains(&identity) && line.contains(" rw-p "))
    }

    fn map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> Result<()> {
        let permissions = Permissions {
            read: flags.contains(DmaMapFlags::READ),
            write: flags.contains(DmaMapFlags::WRITE),
        };
        let is_shared = &|device, inode| self.client_shares(device, inode);
        let source = file.as_ref().map(|file| Source {
            file,
            offset,
            is_shared,
        });
        self.nic
            .lock()
            .bus
            .memory
            .map(address, size, permissions, source)
    }

    fn unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> Result<()> {
        let memory = &mut self.nic.lock().bus.memory;
        // The crate's names for these flags are one bit off.
        match flags.bits() {
            0 => return memory.unmap(address, size),
            VFIO_DMA_UNMAP_FLAG_ALL => memory.unmap_all(),
            other => bail!("flags {other:#x} are not supported"),
        }
        Ok(())
    }

    fn connect_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        fds: Vec<File>,
    ) -> Result<()> {
        let end = start
            .checked_add(count)
            .filter(|&end| end <= irq_count(index));
        let vectors = start as u16..end.context("there are not that many")? as u16;
        let action = flags & VFIO_IRQ_SET_ACTION_TYPE_MASK;
        ensure!(
            action == VFIO_IRQ_SET_ACTION_TRIGGER,
            "masking is the client's job"
        );
        if index != VFIO_PCI_MSIX_IRQ_INDEX {
            return Ok(());
        }
        let interrupts = &mut self.nic.lock().bus.interrupts;
        let vectors = match flags & VFIO_IRQ_SET_DATA_TYPE_MASK {
            VFIO_IRQ_SET_DATA_EVENTFD => vectors,
            VFIO_IRQ_SET_DATA_NONE if count == 0 => 0..MSIX_VECTORS,
            _ => bail!("flags {flags:#x} are not supported"),
        };
        ensure!(
            fds.is_empty() || fds.len() == count as usize,
            "it came with {} eventfds",
            fds.len()
        );
        let mut fds = fds.into_iter();
        vectors
            .into_iter()
            .try_for_each(|vector| interrupts.connect(vector, fds.next()))
    }
}

fn irq_count(index: u32) -> u32 {
    match index {
        VFIO_PCI_MSIX_IRQ_INDEX => MSIX_VECTORS.into(),
        // QEMU warns without it, and would stop the guest if it ever fired.
        VFIO_PCI_ERR_IRQ_INDEX => 1,
        _ => 0,
    }
}

/// The crate drops an error's cause, so it is logged here.
fn logged(what: std::fmt::Arguments, outcome: Result<()>) -> io::Result<()> {
    outcome.map_err(|error| {
        log::warn!("cannot {what}: {error:#}");
        io::Error::other(error)
    })
}

impl ServerBackend for Function {
    // The connection serves registers itself, and passes neither of these on.
    fn region_read(&mut self, _: u32, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn region_write(&mut self, _: u32, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let mapped = self.map(flags, offset, address, size, file);
        logged(format_args!("map {size:#x} bytes at {address:#x}"), mapped)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let unmapped = self.unmap(flags, address, size);
        logged(
            format_args!("unmap {size:#x} bytes at {address:#x}"),
            unmapped,
        )
    }

    fn reset(&mut self) -> io::Result<()> {
        log::info!("the client resets the function");
        self.nic.lock().reset_function();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        fds: Vec<File>,
    ) -> io::Result<()> {
        let connected = self.connect_irqs(index, flags, start, count, fds);
        logged(
            format_args!("set {count} IRQs from {start} of index {index}"),
            connected,
        )
    }
}
