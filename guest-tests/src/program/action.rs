//! What the guest's agent carries out by itself, with no program started.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::ethtool::Ethtool;
use super::uverbs::Call;

/// docs/scenarios.md says what each does. A `String` that comes first is a port or a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    SetLink(String, LinkChange),
    ShowLink(String),
    /// The first port gets the MTU of the second.
    MatchMtu(String, String),
    Address {
        port: String,
        change: AddressChange,
        address: IpAddr,
        prefix: u8,
        nodad: bool,
    },
    FlushAddresses(String),
    Ethtool(String, Ethtool),
    /// With bits a second.
    Shaper(String, u64),
    Xdp(XdpVerdict),
    /// With the size of a datagram.
    Traffic(Option<u16>),
    Stream,
    Write {
        path: String,
        text: String,
    },
    Read(Vec<String>),
    ReadTree(String),
    Exists(String),
    RemoveModules(Vec<String>),
    LoadModules(Vec<String>),
    /// For a guest that is to be saved.
    PreloadModule(String),
    LoadDrivers,
    UnloadDrivers,
    BindRdma,
    UnbindRdma,
    QueryRdma,
    AwaitGid,
    Verbs,
    Uverbs(Call),
    RdmaCm,
    OpenConnection,
    CloseConnections,
    SuspendDevices,
    /// In seconds. With none, it is again what it was at first.
    HungTaskLimit(Option<u32>),
    CheckLink,
    CheckDevice,
    EndPrograms,
    RemoveFunctions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkChange {
    Up,
    Down,
    Mtu(u32),
    XdpOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressChange {
    Add,
    Replace,
    Delete,
}

/// With the kernel's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum XdpVerdict {
    Drop = 1,
    Pass = 2,
    Transmit = 3,
}

/// Those that always have the same text.
const FIXED: [(&str, Action); 21] = [
    ("xdp drop", Action::Xdp(XdpVerdict::Drop)),
    ("xdp pass", Action::Xdp(XdpVerdict::Pass)),
    ("xdp tx", Action::Xdp(XdpVerdict::Transmit)),
    ("traffic", Action::Traffic(None)),
    ("stream", Action::Stream),
    ("load-drivers", Action::LoadDrivers),
    ("unload-drivers", Action::UnloadDrivers),
    ("rdma-driver bind", Action::BindRdma),
    ("rdma-driver unbind", Action::UnbindRdma),
    ("ibv_devinfo", Action::QueryRdma),
    ("await-gid", Action::AwaitGid),
    ("verbs", Action::Verbs),
    ("rdma-cm", Action::RdmaCm),
    ("open-connection", Action::OpenConnection),
    ("close-connections", Action::CloseConnections),
    ("suspend-devices", Action::SuspendDevices),
    ("hung-task-limit default", Action::HungTaskLimit(None)),
    ("check-link", Action::CheckLink),
    ("check-device", Action::CheckDevice),
    ("end-programs", Action::EndPrograms),
    ("remove-functions", Action::RemoveFunctions),
];

const ADDRESS_CHANGES: [(&str, AddressChange); 3] = [
    ("add", AddressChange::Add),
    ("replace", AddressChange::Replace),
    ("del", AddressChange::Delete),
];

fn named<T: Clone>(table: &[(&str, T)], name: &str) -> Option<T> {
    let entry = table.iter().find(|entry| entry.0 == name);
    entry.map(|entry| entry.1.clone())
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], value: &T) -> &'static str {
    let entry = table.iter().find(|entry| entry.1 == *value);
    entry.map_or("", |entry| entry.0)
}

impl Action {
    /// It may pass over words, so the caller compares the text that the action prints.
    pub(super) fn parse(words: &[&str]) -> Option<Self> {
        let path = |word: &str| word.starts_with('/').then(|| word.to_owned());
        let name = |word: &str| (!word.starts_with('-')).then(|| word.to_owned());
        let names = |words: &[&str]| -> Option<_> { words.iter().copied().map(name).collect() };
        Some(match *words {
            ["ip", "link", "set", port, ref change @ ..] => {
                let change = match change {
                    ["up"] => LinkChange::Up,
                    ["down"] => LinkChange::Down,
                    ["mtu", mtu] => LinkChange::Mtu(mtu.parse().ok()?),
                    ["xdpdrv", "off"] => LinkChange::XdpOff,
                    _ => return None,
                };
                Self::SetLink(name(port)?, change)
            }
            ["ip", "-s", "link", "show", port] => Self::ShowLink(name(port)?),
            ["ip", "address", "flush", "dev", port] => Self::FlushAddresses(name(port)?),
            ["ip", "address", change, network, "dev", port, ref rest @ ..] => {
                let (address, prefix) = network.split_once('/')?;
                Self::Address {
                    port: name(port)?,
                    change: named(&ADDRESS_CHANGES, change)?,
                    address: address.parse().ok()?,
                    prefix: prefix.parse().ok()?,
                    nodad: !rest.is_empty(),
                }
            }
            ["ethtool", port] => Self::Ethtool(name(port)?, Ethtool::ShowLink),
            ["ethtool", option, port, ref rest @ ..] => {
                Self::Ethtool(name(port)?, Ethtool::parse(option, rest)?)
            }
            ["match-mtu", port, other] => Self::MatchMtu(name(port)?, name(other)?),
            ["uverbs", command, ref changes @ ..] => Self::Uverbs(Call::parse(command, changes)?),
            ["shaper", port, bits] => Self::Shaper(name(port)?, bits.parse().ok()?),
            ["traffic", "-s", size] => Self::Traffic(Some(size.parse().ok()?)),
            ["echo", text, target] if words.concat().matches('>').count() == 1 => Self::Write {
                path: path(target.strip_prefix('>')?)?,
                text: name(text)?,
            },
            ["cat", _, ..] => {
                let paths = words[1..].iter().copied().map(path);
                Self::Read(paths.collect::<Option<_>>()?)
            }
            ["read-tree", top] => Self::ReadTree(path(top)?),
            ["test", "-e", file] => Self::Exists(path(file)?),
            ["rmmod", _, ..] => Self::RemoveModules(names(&words[1..])?),
            ["modprobe", module] => Self::LoadModules(names(&[module])?),
            ["modprobe", "-a", _, ..] => Self::LoadModules(names(&words[2..])?),
            ["preload-module", module] => Self::PreloadModule(name(module)?),
            ["hung-task-limit", limit] => Self::HungTaskLimit(limit.parse().ok()),
            _ => named(&FIXED, &words.join(" "))?,
        })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetLink(port, change) => match change {
                LinkChange::Up => write!(out, "ip link set {port} up"),
                LinkChange::Down => write!(out, "ip link set {port} down"),
                LinkChange::Mtu(mtu) => write!(out, "ip link set {port} mtu {mtu}"),
                LinkChange::XdpOff => write!(out, "ip link set {port} xdpdrv off"),
            },
            Self::ShowLink(port) => write!(out, "ip -s link show {port}"),
            Self::Address {
                port,
                change,
                address,
                prefix,
                nodad,
            } => {
                let change = name_of(&ADDRESS_CHANGES, change);
                let nodad = if *nodad { " nodad" } else { "" };
                write!(
                    out,
                    "ip address {change} {address}/{prefix} dev {port}{nodad}"
                )
            }
            Self::FlushAddresses(port) => write!(out, "ip address flush dev {port}"),
            Self::Ethtool(port, request) => write!(out, "ethtool {}", request.arguments(port)),
            Self::MatchMtu(port, other) => write!(out, "match-mtu {port} {other}"),
            Self::Uverbs(call) => write!(out, "uverbs {call}"),
            Self::Shaper(port, bits) => write!(out, "shaper {port} {bits}"),
            Self::Traffic(Some(size)) => write!(out, "traffic -s {size}"),
            Self::Write { path, text } => write!(out, "echo {text} >{path}"),
            Self::Read(paths) => write!(out, "cat {}", paths.join(" ")),
            Self::ReadTree(path) => write!(out, "read-tree {path}"),
            Self::Exists(path) => write!(out, "test -e {path}"),
            Self::RemoveModules(names) => write!(out, "rmmod {}", names.join(" ")),
            Self::LoadModules(names) => {
                let all = if names.len() > 1 { "-a " } else { "" };
                write!(out, "modprobe {all}{}", names.join(" "))
            }
            Self::PreloadModule(name) => write!(out, "preload-module {name}"),
            Self::HungTaskLimit(Some(limit)) => write!(out, "hung-task-limit {limit}"),
            fixed => out.write_str(name_of(&FIXED, fixed)),
        }
    }
}
