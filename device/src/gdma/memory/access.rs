//! Reading and writing SGEs through their keys.

use std::ops::Range;

use super::{Backing, Memory};
use crate::gdma::region::DmaRegion;
use crate::host::Host;
use crate::protocol::gdma::{ACCESS_LOCAL_READ, ACCESS_LOCAL_WRITE};
use crate::protocol::queue::Sge;
use crate::protocol::{DmHandle, PdId};
use crate::refusal::{Refusal, Violation, require};

/// SGEs that count as one range, and the rights that their use needs.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub pd: PdId,
    pub sges: &'a [Sge],
    pub access: u32,
}

impl<'a> Buffer<'a> {
    /// Cuts an access at the ends of SGEs. Each part has its SGE, its offset in
    /// that, and its place in the data.
    fn parts(
        self,
        offset: u32,
        length: usize,
    ) -> Result<impl Iterator<Item = (&'a Sge, u64, Range<usize>)>, Refusal> {
        let (room, mut skip, mut done) = (total_size(self.sges), u64::from(offset), 0);
        require(skip + length as u64 <= room, "buffer size", room)?;
        Ok(self.sges.iter().filter_map(move |sge| {
            let inside = skip.min(sge.size.into());
            let place = done..length.min(done + (u64::from(sge.size) - inside) as usize);
            (skip, done) = (skip - inside, place.end);
            (!place.is_empty()).then_some((sge, inside, place))
        }))
    }
}

enum Target<'a> {
    Bus,
    Region(&'a DmaRegion),
    Device(DmHandle),
}

impl Memory {
    /// Checks an SGE's key, PD, rights and range, and says where it starts.
    #[inline(always)]
    fn resolve(&self, buffer: Buffer, sge: &Sge) -> Result<(Target<'_>, u64), Refusal> {
        let key = sge.mem_key;
        let refuse = |why| Refusal::Protection { key: key.0, why };
        let mr = self.mrs.get(key.into()).ok().filter(|mr| mr.key == key);
        let mr = mr.ok_or_else(|| refuse(Violation::NoMr))?;
        if mr.pd != buffer.pd {
            return Err(refuse(Violation::OtherPd));
        }
        if mr.access & buffer.access != buffer.access {
            return Err(refuse(Violation::Rights));
        }
        let (target, base, start, length) = match &mr.backing {
            Backing::Bus => (Target::Bus, 0, 0, u64::MAX),
            Backing::Fast { base: None, .. } => return Err(refuse(Violation::NoMr)),
            Backing::Region { base, region }
            | Backing::Fast {
                base: Some(base),
                region,
            } => (Target::Region(region), *base, 0, region.length()),
            &Backing::Device { dm, start, length } => (Target::Device(dm), 0, start, length),
            Backing::Window => return Err(refuse(Violation::Rights)),
        };
        match sge
            .address
            .checked_sub(base)
            .zip(length.checked_sub(sge.size.into()))
        {
            Some((offset, last_offset)) if offset <= last_offset => Ok((target, start + offset)),
            _ => Err(refuse(Violation::Range)),
        }
    }

    /// An empty SGE needs no key.
    pub fn check(&self, buffer: Buffer) -> Result<(), Refusal> {
        let mut sges = buffer.sges.iter().filter(|sge| sge.size > 0);
        sges.try_for_each(|sge| self.resolve(buffer, sge).map(drop))
    }

    pub fn read(
        &self,
        host: &mut dyn Host,
        buffer: Buffer,
        offset: u32,
        data: &mut [u8],
    ) -> Result<(), Refusal> {
        for (sge, inside, place) in buffer.parts(offset, data.len())? {
            let (target, start) = self.resolve(buffer, sge)?;
            let (at, data) = (start + inside, &mut data[place]);
            match target {
                Target::Bus => host.dma_read(at, data)?,
                Target::Region(region) => {
                    region.read(host, at, data)?;
                    prefetch_next(host, region, start + u64::from(sge.size), at, data);
                }
                Target::Device(dm) => {
                    data.copy_from_slice(
                        &self.on_device.allocations.get(dm)?.bytes[at as usize..][..data.len()],
                    );
                }
            }
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        host: &mut dyn Host,
        buffer: Buffer,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Refusal> {
        for (sge, inside, place) in buffer.parts(offset, data.len())? {
            let (target, start) = self.resolve(buffer, sge)?;
            let (at, data) = (start + inside, &data[place]);
            match target {
                Target::Bus => host.dma_write(at, data)?,
                Target::Region(region) => {
                    region.write(host, at, data)?;
                    prefetch_next(host, region, start + u64::from(sge.size), at, data);
                }
                Target::Device(dm) => {
                    self.on_device.allocations.get_mut(dm)?.bytes[at as usize..][..data.len()]
                        .copy_from_slice(data);
                }
            }
        }
        Ok(())
    }

    /// Appends the contents of `sges` to `data`. The caller bounds their size.
    pub fn gather(
        &self,
        host: &mut dyn Host,
        pd: PdId,
        sges: &[Sge],
        data: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let (start, access) = (data.len(), ACCESS_LOCAL_READ);
        data.resize(start + total_size(sges) as usize, 0);
        self.read(host, Buffer { pd, sges, access }, 0, &mut data[start..])
    }

    /// Spreads `data` over `sges`. If any of them is refused, none is written.
    pub fn scatter(
        &mut self,
        host: &mut dyn Host,
        pd: PdId,
        sges: &[Sge],
        data: &[u8],
    ) -> Result<(), Refusal> {
        let buffer = Buffer {
            pd,
            sges,
            access: ACCESS_LOCAL_WRITE,
        };
        if sges.len() > 1 {
            self.check(buffer)?;
        }
        self.write(host, buffer, 0, data)
    }
}

/// Memory delivers the next packet's bytes while this one's CRC and headers are worked on.
fn prefetch_next(host: &mut dyn Host, region: &DmaRegion, end: u64, at: u64, packet: &[u8]) {
    let next = at + packet.len() as u64;
    region.prefetch(host, next, packet.len().min((end - next) as usize));
}

pub fn total_size(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.size)).sum()
}
