//! The driver defects that are known, and so do not fail a scenario.

use anyhow::Result;
use manasim_device::CallSite;
use serde::Deserialize;

use super::signature::{Functions, is_of_drivers};
use crate::evidence::GuestEvidence;
use crate::kernel_log::{Splat, SplatKind};
use crate::scenario;

const VERSION: i64 = 1;
/// A defect is named by this and its id.
pub const KNOWN_DEFECT: &str = "known defect ";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDefects {
    defect: Vec<Defect>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    pub id: String,
    pub summary: String,
    pub explanation: String,
    /// A built-in one that shows it.
    pub scenario: String,
    #[serde(default)]
    warn: Vec<Warn>,
    #[serde(default)]
    leak: Vec<Leak>,
    /// Where the drivers have allocated what it leaks.
    #[serde(default)]
    memory: Vec<CallSite>,
    #[serde(default)]
    program: Vec<Program>,
}

/// What a build of DPDK or rdma-core reports.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Program {
    /// How its signature begins.
    kind: String,
    /// The innermost of the driver's.
    function: String,
    /// One that has led there.
    caller: Option<String>,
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
struct Warn {
    file: String,
    /// Left out for an assertion that is inlined in many.
    function: Option<String>,
    /// Callers, innermost first. Others may lie between them.
    stack: Vec<String>,
    /// Only while a reset cycle runs.
    #[serde(default)]
    in_reset: bool,
}

/// A splat, and what is known of its surroundings.
pub(super) struct Sighting<'a> {
    splat: &'a Splat,
    functions: &'a Functions,
    in_reset: bool,
    after_reset: bool,
}

impl<'a> Sighting<'a> {
    pub fn new(splat: &'a Splat, guest: &GuestEvidence, functions: &'a Functions) -> Self {
        let time = guest.log.stamps[splat.lines.start].arrived;
        Self {
            splat,
            functions,
            in_reset: guest.resets.iter().any(|reset| reset.contains(time)),
            after_reset: guest.has_reset || guest.resets.iter().any(|reset| reset.start <= time),
        }
    }

    /// Whether the stack has these functions in this order, with any others between them.
    /// One that the drivers no longer have, after a rename, stands for any frame of theirs.
    fn passes_through(&self, functions: &[String]) -> bool {
        let mut stack = self.splat.stack.iter().peekable();
        functions.iter().all(|wanted| {
            if !self.functions.has_lost(wanted) {
                return stack.any(|frame| frame.function == *wanted);
            }
            // That frame is kept for the next, since it may be inlined there.
            while stack
                .next_if(|frame| !is_of_drivers(&frame.function, frame.module.as_deref()))
                .is_some()
            {}
            stack.peek().is_some()
        })
    }
}

impl Warn {
    fn matches(&self, seen: &Sighting) -> bool {
        let at_site = seen.splat.warn_site.as_ref().is_some_and(|(file, site)| {
            file.ends_with(&self.file)
                && (self.function.as_ref()).is_none_or(|wanted| *wanted == site.function)
        });
        at_site && (seen.in_reset || !self.in_reset) && seen.passes_through(&self.stack)
    }
}

impl Defect {
    fn explains(&self, seen: &Sighting) -> bool {
        let is_leak = seen.splat.kind == SplatKind::Leak && seen.after_reset;
        self.warn.iter().any(|warn| warn.matches(seen))
            || (is_leak
                && self
                    .leak
                    .iter()
                    .any(|leak| seen.passes_through(&leak.stack)))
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

    /// What a label stands for: a known defect's id, or the name of a built-in scenario.
    pub fn summary_of(&self, label: &str) -> Option<String> {
        let defect = self.defect.iter().find(|defect| defect.id == label);
        let summary = defect.map(|defect| defect.summary.clone());
        summary.or_else(|| scenario::built_in(label).map(|it| it.content.summary))
    }

    /// The line of the first splat that no defect explains.
    pub fn first_other_splat(&self, guest: &GuestEvidence) -> Option<usize> {
        let functions = Functions(guest.driver_functions.clone());
        let is_other = |splat: &Splat| {
            self.explain(&Sighting::new(splat, guest, &functions))
                .is_none()
        };
        let first = guest.log.splats().into_iter().find(is_other);
        first.map(|splat| splat.lines.start)
    }

    pub(super) fn explain_program(&self, splat: &Splat) -> Option<&Defect> {
        let own = splat.stack.iter().filter(|frame| frame.module.is_some());
        let own = Vec::from_iter(own.map(|frame| &frame.function));
        let is_it = |known: &Program| {
            splat.title.starts_with(&known.kind)
                && own.first() == Some(&&known.function)
                && known.caller.iter().all(|caller| own.contains(&caller))
        };
        (self.defect.iter()).find(|defect| defect.program.iter().any(is_it))
    }

    /// Only one of the defects that have `shown` in the run explains a leak.
    pub(super) fn explain_leak(
        &self,
        site: &CallSite,
        shown: &[String],
        functions: &Functions,
    ) -> Option<&Defect> {
        let is_there = |known: &CallSite| {
            known.callee == site.callee
                && (known.function == site.function || functions.has_lost(&known.function))
        };
        let mut shown = self
            .defect
            .iter()
            .filter(|defect| shown.contains(&defect.id));
        shown.find(|defect| defect.memory.iter().any(is_there))
    }

    pub(super) fn explain(&self, seen: &Sighting) -> Option<&Defect> {
        self.defect.iter().find(|defect| defect.explains(seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel_log::splats;

    const DURING_RESET: &str = "\
WARNING: drivers/infiniband/core/verbs.c:398 at ib_dealloc_pd_user+0x8d/0xa0 [ib_core], CPU#0: kworker/0:1/12
 ib_mad_port_close+0xf9/0x170 [ib_core]
 ib_unregister_device+0x25/0x30 [ib_core]
 mana_ib_remove+0x24/0x80 [mana_ib]
 mana_rdma_remove+0x48/0x80 [mana]
 mana_gd_suspend+0x1d/0x40 [mana]
 mana_serv_func+0x22/0x40 [mana]
 process_one_work+0x1/0x2";
    const MAD: Option<&str> = Some("mad-pd-leak-on-reset");

    #[track_caller]
    fn expect(log: &str, functions: &[&str], [in_reset, after_reset]: [bool; 2], id: Option<&str>) {
        let seen = Sighting {
            splat: &splats(log)[0],
            functions: &Functions(functions.iter().map(|name| name.to_string()).collect()),
            in_reset,
            after_reset,
        };
        let known = KnownDefects::built_in().unwrap();
        assert_eq!(known.explain(&seen).map(|defect| &*defect.id), id, "{log}");
    }

    #[test]
    fn a_known_warning_is_named_whatever_the_drivers_call_their_functions() {
        expect(DURING_RESET, &[], [true; 2], MAD);
        expect(
            &DURING_RESET.replace("mana_serv_func", "work"),
            &[],
            [true; 2],
            MAD,
        );
        let renamed = DURING_RESET.replace("mana_ib_remove", "take_away");
        expect(&renamed, &["take_away", "mana_rdma_remove"], [true; 2], MAD);
        expect(
            &renamed,
            &["take_away", "mana_rdma_remove", "mana_ib_remove"],
            [true; 2],
            None,
        );
    }

    #[test]
    fn a_warning_is_known_only_inside_a_reset_and_a_leak_only_after_one() {
        expect(DURING_RESET, &[], [false, true], None);
        let leak = "kmemleak: unreferenced object 0x1 (size 512):\n\
                    kmemleak:     __ib_alloc_pd+0x1/0x2\nkmemleak:     ib_mad_init_device+0x1/0x2\nkmemleak:     mana_ib_probe+0x1/0x2";
        expect(leak, &[], [false; 2], None);
        expect(leak, &[], [false, true], MAD);
    }

    #[test]
    fn anything_that_only_resembles_it_is_not() {
        for (from, to) in [
            ("process_one_work", "unbind_store"),
            (" mana_rdma_remove", " ? mana_rdma_remove"),
            ("ib_dealloc_pd_user", "ib_destroy_qp_user"),
            ("verbs.c", "device.c"),
            ("WARNING: ", "BUG: "),
        ] {
            expect(&DURING_RESET.replace(from, to), &[], [true; 2], None);
        }
    }

    #[test]
    fn each_names_a_scenario_that_exists() {
        for defect in KnownDefects::built_in().unwrap().defect {
            crate::scenario::built_in_text(&defect.scenario).unwrap();
        }
    }
}
