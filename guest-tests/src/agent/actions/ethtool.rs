//! What `ethtool` asks of the kernel, by the same ways: netlink, and for the rest an ioctl.

use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{IFNAMSIZ, SIOCETHTOOL};

use crate::agent::native::{self, Argument, Call};
use crate::agent::netlink::{Family, attribute, nest, number, text};
use crate::program::{Ethtool, Group, Target};

// Commands of netlink.
const LINKINFO_GET: u8 = 2;
const LINKMODES_GET: u8 = 4;
const LINKSTATE_GET: u8 = 6;
const FEATURES_SET: u8 = 12;
const PRIVFLAGS_SET: u8 = 14;
const RINGS_SET: u8 = 16;
const CHANNELS_SET: u8 = 18;
const COALESCE_GET: u8 = 19;
const COALESCE_SET: u8 = 20;
// Its attributes.
const HEADER: u16 = 1;
const HEADER_DEV_NAME: u16 = 2;
const PRIVFLAGS_FLAGS: u16 = 2;
const FEATURES_WANTED: u16 = 3;
const BITSET_BITS: u16 = 3;
const BITS_BIT: u16 = 1;
const BIT_NAME: u16 = 2;
const BIT_VALUE: u16 = 3;
// Commands of the ioctl.
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GRXRINGS: u32 = 0x2d;
const SRXFHINDIR: u32 = 0x39;
const GRSSH: u32 = 0x46;
const SS_STATS: u32 = 1;

const IFREQ_SIZE: usize = 40;
/// The kernel writes as much as the port has. The names of 64 queues' counters take a fifth of this.
const ANSWER_SIZE: usize = 256 << 10;

pub fn ask(port: &str, request: &Ethtool) -> Result<()> {
    let header = nest(HEADER, &[text(HEADER_DEV_NAME, port)]);
    match request {
        Ethtool::ShowLink => {
            let family = Family::open("ethtool")?;
            for command in [LINKMODES_GET, LINKINFO_GET, LINKSTATE_GET] {
                match family.ask(command, std::slice::from_ref(&header)) {
                    Err(error) if error.downcast_ref() == Some(&Errno::EOPNOTSUPP) => {}
                    other => drop(other?),
                }
            }
        }
        Ethtool::ShowStatistics => {
            ioctl(port, &[GSTRINGS, SS_STATS])?;
            ioctl(port, &[GSTATS])?;
        }
        Ethtool::ShowSteering => {
            ioctl(port, &[GRXRINGS])?;
            ioctl(port, &ioctl(port, &[GRSSH])?)?;
        }
        Ethtool::Steer(weights) => {
            let [_, _, size, _] = ioctl(port, &[GRSSH])?;
            let table = steering_table(weights, size as usize)?;
            let request = [&[SRXFHINDIR, table.len() as u32], &table[..]].concat();
            ioctl(port, &request)?;
        }
        Ethtool::Set(group, settings) => set(header, *group, settings)?,
    }
    Ok(())
}

/// An empty one asks for the default.
fn steering_table(weights: &[u16], size: usize) -> Result<Vec<u32>> {
    let shares = (0..).zip(weights);
    let shares = Vec::from_iter(shares.flat_map(|(queue, &weight)| vec![queue; weight.into()]));
    if weights.is_empty() {
        return Ok(shares);
    }
    ensure!(
        (1..=size).contains(&shares.len()),
        "the weights must add up to between 1 and {size}"
    );
    Ok((0..size)
        .map(|at| shares[at * shares.len() / size])
        .collect())
}

fn set(header: Vec<u8>, group: Group, settings: &[(String, u32)]) -> Result<()> {
    let family = Family::open("ethtool")?;
    let (mut request, mut bits) = (vec![header], Vec::new());
    // A driver that lacks only some of these would call the request invalid.
    let offered = (group == Group::Coalescing).then(|| family.ask(COALESCE_GET, &request));
    let offered = offered.transpose()?.unwrap_or_default();
    for (name, value) in settings {
        match group.target(name).context("the setting is not known")? {
            Target::Number(kind) | Target::Switch(kind)
                if offered.iter().any(|reply| !reply.contains_key(&kind)) =>
            {
                return Err(Errno::EOPNOTSUPP).context(name.clone());
            }
            Target::Number(kind) => request.push(number(kind, *value)),
            Target::Switch(kind) => request.push(attribute(kind, &[*value as u8])),
            Target::Bits(names) => bits.extend(names.iter().map(|name| {
                let mut bit = vec![text(BIT_NAME, name)];
                bit.extend((*value != 0).then(|| attribute(BIT_VALUE, &[])));
                nest(BITS_BIT, &bit)
            })),
        }
    }
    let (command, bit_set) = match group {
        Group::Channels => (CHANNELS_SET, None),
        Group::Rings => (RINGS_SET, None),
        Group::Coalescing => (COALESCE_SET, None),
        Group::Features => (FEATURES_SET, Some(FEATURES_WANTED)),
        Group::PrivateFlags => (PRIVFLAGS_SET, Some(PRIVFLAGS_FLAGS)),
    };
    request.extend(bit_set.map(|kind| nest(kind, &[nest(BITSET_BITS, &bits)])));
    family.ask(command, &request).map(drop)
}

/// Returns how the answer begins.
fn ioctl(port: &str, request: &[u32]) -> Result<[u32; 4]> {
    ensure!(port.len() < IFNAMSIZ, Errno::ENODEV);
    let mut buffer = vec![0; IFREQ_SIZE + ANSWER_SIZE];
    let base = native::address_of(&buffer);
    buffer[..port.len()].copy_from_slice(port.as_bytes());
    buffer[IFNAMSIZ..][..8].copy_from_slice(&(base + IFREQ_SIZE as u64).to_ne_bytes());
    for (place, word) in buffer[IFREQ_SIZE..]
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(request)
    {
        *place = word.to_ne_bytes();
    }
    let socket = UnixDatagram::unbound()?;
    let arguments = [
        Argument::File(socket.as_fd()),
        Argument::Number(SIOCETHTOOL),
        Argument::Number(base),
    ];
    // SAFETY: the request and the room for its answer are within the buffer.
    unsafe { native::call(Call::Ioctl, &arguments, &mut buffer) }?;
    let (words, _) = buffer[IFREQ_SIZE..].as_chunks();
    Ok(std::array::from_fn(|at| u32::from_ne_bytes(words[at])))
}
