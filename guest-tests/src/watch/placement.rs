//! Telling the plugin where a guest has put the drivers.

use anyhow::{Result, ensure};
use manasim_qemu::plugin::{Plugin, Register, StoppedCpu};

use super::layout::{Area, resembles};
use super::sites::Sites;

const PAGE_SIZE: u64 = 4096;
/// Enough of a `struct module` to have the addresses of its code.
const MODULE_HEAD: usize = 1024;

pub fn place(plugin: &Plugin, sites: &Sites, area: usize, start: Option<u64>) -> Result<()> {
    let code = sites.area(area);
    let size = start.map_or(0, |_| code.size);
    Ok(plugin.set_area(area, start.unwrap_or(0), size, code.is_init)?)
}

pub fn is_at(cpu: &mut StoppedCpu, code: &Area, start: u64) -> Result<bool> {
    for (offset, sample) in &code.samples {
        let memory = cpu.read(start.wrapping_add(*offset), sample.len())?;
        if !memory.is_some_and(|memory| resembles(&memory, sample)) {
            return Ok(false);
        }
    }
    Ok(!code.samples.is_empty())
}

/// For a CPU at the loader. The layout of a `struct module` varies, so each address in it is tried.
pub fn meet_module(plugin: &Plugin, sites: &Sites, cpu: &mut StoppedCpu) -> Result<()> {
    let address = cpu.register(Register::FirstArgument);
    // A kernel that boots after this one may have anything in the loader's place.
    let head = cpu.read(address, MODULE_HEAD)?.unwrap_or_default();
    let Some(module) = sites.names.iter().position(|name| has_name(&head, name)) else {
        return Ok(());
    };
    let words = head.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let pages = words.filter(|word| word % PAGE_SIZE == 0 && word.abs_diff(address) >> 32 == 0);
    for area in Sites::areas_of(module) {
        let (code, mut found) = (sites.area(area), None);
        for page in pages.clone() {
            if found.is_none() && is_at(cpu, code, page)? {
                found = Some(page);
            }
        }
        place(plugin, sites, area, found)?;
        ensure!(
            found.is_some() || code.is_init,
            "the guest loads {}, and its code is not that of the module that manatest has for it",
            sites.names[module]
        );
    }
    Ok(())
}

/// Whether `head` is of the `struct module` of that name, which is the only text in it.
fn has_name(head: &[u8], name: &str) -> bool {
    let name = format!("{name}\0");
    (0..head.len())
        .step_by(8)
        .any(|at| head[at..].starts_with(name.as_bytes()))
}
