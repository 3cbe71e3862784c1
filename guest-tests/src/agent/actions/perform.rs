//! Which function carries out each action.

use anyhow::Result;

use super::{device, ethtool, link, paths, traffic};
use crate::agent::{modprobe, programs, rdma};
use crate::channel::{Furnishing, Replacement};
use crate::program::Action;

const DRIVERS: [&str; 3] = ["mana", "mana_ib", "ib_uverbs"];

/// What actions need to know of their guest.
pub struct Setting {
    ports: usize,
    replacements: Vec<Replacement>,
}

impl From<&Furnishing> for Setting {
    fn from(furnishing: &Furnishing) -> Self {
        Self {
            ports: furnishing.ports,
            replacements: furnishing.replacements.clone(),
        }
    }
}

pub fn perform(action: &Action, setting: &Setting, output: &mut Vec<u8>) -> Result<()> {
    let load = |name: &str| modprobe::load(name, &setting.replacements);
    let raise = || traffic::raise("eth0", traffic::ADDRESSES[0]);
    match action {
        Action::SetLink(port, change) => link::set(port, *change),
        Action::ShowLink(port) => link::show(port),
        Action::MatchMtu(port, other) => link::match_mtu(port, other),
        Action::Address {
            port,
            change,
            address,
            prefix,
            nodad,
        } => link::change_address(port, *change, (*address, *prefix), *nodad),
        Action::FlushAddresses(port) => link::flush_addresses(port),
        Action::Ethtool(port, request) => ethtool::ask(port, request),
        Action::Shaper(port, bits) => link::shape(port, *bits),
        Action::Xdp(verdict) => link::attach_xdp("eth0", *verdict),
        Action::Traffic(size) => traffic::datagrams(setting.ports, *size),
        Action::Stream => traffic::stream(setting.ports),
        Action::Write { path, text } => paths::write(path, text),
        Action::Read(patterns) => each(patterns, |pattern| paths::read(pattern, output)),
        Action::ReadTree(path) => paths::read_tree(path),
        Action::Exists(path) => Ok(std::fs::metadata(path).map(drop)?),
        Action::RemoveModules(names) => each(names, modprobe::remove),
        Action::LoadModules(names) => each(names, load),
        Action::PreloadModule(name) => modprobe::preload(name),
        Action::LoadDrivers if device::has_rdma_driver() => Ok(()),
        Action::LoadDrivers => each(&DRIVERS, load),
        Action::UnloadDrivers if device::can_unload() => {
            let mut names = Vec::from_iter(modprobe::drivers());
            // mana_ib needs mana, which needs any others.
            names.swap(0, 1);
            let others = Vec::from_iter(names.drain(2..).filter(|name| modprobe::is_loaded(name)));
            each(&[names, others].concat(), modprobe::remove)
        }
        Action::UnloadDrivers => device::unbind(),
        Action::BindRdma => device::tell_rdma_driver("bind"),
        Action::UnbindRdma => device::tell_rdma_driver("unbind"),
        Action::QueryRdma => rdma::query(true),
        Action::AwaitGid => rdma::await_gid().map(drop),
        Action::Verbs => raise().and_then(|()| rdma::make_and_destroy(output)),
        Action::Uverbs(call) => rdma::perform(call),
        Action::RdmaCm => raise().and_then(|()| rdma::connect_and_disconnect()),
        Action::OpenConnection => raise().and_then(|()| rdma::open_connection()),
        Action::CloseConnections => {
            rdma::close_connections();
            Ok(())
        }
        Action::SuspendDevices => device::suspend(),
        Action::HungTaskLimit(seconds) => device::limit_hung_tasks(*seconds),
        Action::CheckLink => device::check_carrier(),
        Action::CheckDevice => rdma::query(false).and_then(|()| device::check_ports(setting.ports)),
        Action::EndPrograms => programs::end().inspect(|()| rdma::close_connections()),
        Action::RemoveFunctions => device::remove_functions(),
    }
}

/// Goes on after a failure, as the commands do, and returns the first.
fn each(words: &[impl AsRef<str>], mut work: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let results = Vec::from_iter(words.iter().map(|word| work(word.as_ref())));
    results.into_iter().collect()
}
