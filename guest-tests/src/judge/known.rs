//! The driver defects that are known, and so do not fail a scenario.

use anyhow::Result;
use serde::Deserialize;

use crate::kernel_log::Splat;

const VERSION: i64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDefects {
    defect: Vec<Defect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    pub id: String,
    pub explanation: String,
    #[serde(default)]
    warn: Vec<Signature>,
    #[serde(default)]
    leak: Vec<Leak>,
}

/// An object that kmemleak finds after a reset, made on one path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Leak {
    stack: Vec<String>,
}

/// A WARN in one place, reached by one path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Signature {
    file: String,
    /// Left out for an assertion that is inlined in many.
    function: Option<String>,
    /// Callers, innermost first. Others may lie between them.
    stack: Vec<String>,
    /// Only while a reset cycle runs.
    #[serde(default)]
    in_reset: bool,
}

impl Signature {
    fn matches(&self, splat: &Splat) -> bool {
        let at_site = |(file, function): &(String, String)| {
            file.ends_with(&self.file)
                && self
                    .function
                    .as_ref()
                    .is_none_or(|wanted| wanted == function)
        };
        splat.warn_site.as_ref().is_some_and(at_site)
            && (splat.in_reset || !self.in_reset)
            && splat.passes_through(&self.stack)
    }
}

impl Defect {
    fn explains(&self, splat: &Splat) -> bool {
        let is_its_leak =
            |leak: &Leak| splat.is_leak() && splat.after_reset && splat.passes_through(&leak.stack);
        self.warn.iter().any(|signature| signature.matches(splat))
            || self.leak.iter().any(is_its_leak)
    }
}

impl KnownDefects {
    pub fn built_in() -> Result<Self> {
        manasim::parse_versioned(
            "known-defects.toml",
            include_bytes!("../../known-defects.toml"),
            VERSION,
        )
    }

    pub fn explain(&self, splat: &Splat) -> Option<&Defect> {
        self.defect.iter().find(|defect| defect.explains(splat))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel_log::splats;

    const DURING_RESET: &str = "\
MANA reset cycle start
WARNING: drivers/infiniband/core/verbs.c:398 at ib_dealloc_pd_user+0x8d/0xa0 [ib_core], CPU#0: kworker/0:1/12
 ib_mad_port_close+0xf9/0x170 [ib_core]
 ib_unregister_device+0x25/0x30 [ib_core]
 mana_ib_remove+0x24/0x80 [mana_ib]
 mana_rdma_remove+0x48/0x80 [mana]
 mana_gd_suspend+0x1d/0x40 [mana]
 mana_serv_func+0x22/0x40 [mana]";

    fn explain(log: &str) -> Option<String> {
        let known = KnownDefects::built_in().unwrap();
        known
            .explain(&splats(log)[0])
            .map(|defect| defect.id.clone())
    }

    #[test]
    fn a_known_warning_is_named() {
        let inlined = DURING_RESET.replace("mana_gd_suspend", "mana_do_service");
        for log in [DURING_RESET, &inlined] {
            assert_eq!(explain(log).unwrap(), "mad-pd-leak-on-reset");
        }
    }

    #[test]
    fn a_warning_of_any_task_is_known_only_inside_a_reset() {
        let warning =
            "WARNING: drivers/infiniband/core/uverbs_main.c:1 at uverbs_destroy_ufile_hw+0x1/0x2";
        let start = "mana 0000:01:00.0: MANA reset cycle start";
        assert_eq!(
            explain(&format!("{start}\n{warning}")).unwrap(),
            "user-objects-leak-on-reset"
        );
        assert_eq!(
            explain(&format!(
                "{start}\nmana 0000:01:00.0: MANA reset cycle completed\n{warning}"
            )),
            None
        );
    }

    #[test]
    fn a_leak_is_known_only_after_a_reset() {
        let leak = "kmemleak: unreferenced object 0x1 (size 512):\n\
                    kmemleak:     __ib_alloc_pd+0x1/0x2\nkmemleak:     ib_mad_init_device+0x1/0x2\nkmemleak:     mana_ib_probe+0x1/0x2";
        assert_eq!(explain(leak), None);
        let reset = "MANA reset cycle start\nMANA reset cycle completed";
        assert_eq!(
            explain(&format!("{reset}\n{leak}")).unwrap(),
            "mad-pd-leak-on-reset"
        );
    }

    #[test]
    fn anything_that_only_resembles_it_is_not() {
        for (from, to) in [
            ("mana_serv_func", "unbind_store"),
            (" mana_rdma_remove", " ? mana_rdma_remove"),
            ("cycle start", "cycle completed"),
            ("ib_dealloc_pd_user", "ib_destroy_qp_user"),
            ("verbs.c", "device.c"),
            ("WARNING: ", "BUG: "),
        ] {
            assert_eq!(explain(&DURING_RESET.replace(from, to)), None, "{to}");
        }
    }
}
