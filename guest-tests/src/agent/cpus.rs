//! Starting the CPUs that the kernel has left offline.

use std::fs;

use anyhow::{Context, Result};

pub fn start_all() -> Result<()> {
    let switch = |cpu: u32| format!("/sys/devices/system/cpu/cpu{cpu}/online");
    (1..)
        .take_while(|&cpu| fs::exists(switch(cpu)).unwrap_or(false))
        .try_for_each(|cpu| {
            fs::write(switch(cpu), "1").with_context(|| format!("cannot start CPU {cpu}"))
        })
}
