//! `manatest sites`.

use anyhow::Result;
use manasim_qemu::Host;
use manasim_subject::say;

use crate::options::GuestOptions;
use crate::output::print;
use crate::scenario::Needs;
use crate::watch::Sites;

pub fn list_sites(host: &Host, options: &GuestOptions, of_entries: bool) -> Result<()> {
    let plan = options.plan(&Needs::default(), &manasim::Config::default());
    let sites = Sites::of(&plan.find_kernel(host)?)?;
    let wanted = if of_entries {
        sites.entries()
    } else {
        sites.fallible()
    };
    wanted.iter().for_each(|site| print(&format!("{site}\n")));
    for name in sites.unclassed() {
        say(&format!(
            "it is not known whether {name}() can fail, so it is never failed"
        ));
    }
    Ok(())
}
