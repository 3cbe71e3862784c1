//! Finding out whether a QEMU takes the plugin.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use manasim_plugin::Plugin;
use manasim_subject::{Process, Tool};

pub const PLUGIN_NEED: &str = "a QEMU that takes plugins of version 7, as 11.1 does";
const TRYOUT_DEADLINE: Duration = Duration::from_secs(60);

pub fn takes_plugin(qemu: &Tool) -> bool {
    static KNOWN: Mutex<BTreeMap<Vec<OsString>, bool>> = Mutex::new(BTreeMap::new());
    let tryout = || {
        let mut command = qemu.command();
        command.args([
            "-nodefaults",
            "-no-user-config",
            "-display",
            "none",
            "-machine",
            "none",
        ]);
        let library = Plugin::add_tryout_to(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
        let status = Process::spawn(&mut command, &[library.as_fd()])?.wait(TRYOUT_DEADLINE)?;
        anyhow::Ok(status.success())
    };
    let name = [&[qemu.program.clone().into()], &qemu.args[..]].concat();
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known
        .entry(name)
        .or_insert_with(|| tryout().unwrap_or(false))
}
