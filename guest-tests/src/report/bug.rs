//! A run that has shown a bug, as a report for the maintainers.

use manasim_subject::{Kernel, Project, Recipe};

use super::private::Private;
use super::text::Text;
use super::whole::origin_of;
use crate::judge::{Problem, Witness};
use crate::program::{Line, Privilege};
use crate::results::Record;
use crate::scenario::{Bug, Content, Scenario, Trigger, Versions};
use crate::triage::{Need, Program, leading, need_of};

const SHOWN_TRACE_LINES: usize = 120;
const SHOWN_OTHERS: usize = 8;
/// Those that decide what a kernel can report.
const CHECKERS: [&str; 6] = [
    "KASAN",
    "UBSAN",
    "PROVE_LOCKING",
    "DEBUG_ATOMIC_SLEEP",
    "DEBUG_LIST",
    "DEBUG_KMEMLEAK",
];
const IF_UNPRIVILEGED: &str = "It ran as root. If a program with no privilege can do the same, report it in private, as Documentation/process/security-bugs.rst says.";

/// Whose bug it is: the start of a subject, and the lists.
struct Owner(&'static str, &'static str);

const ETHERNET: Owner = Owner("net: mana", "netdev@vger.kernel.org");
const RDMA: Owner = Owner("RDMA/mana_ib", "linux-rdma@vger.kernel.org");
const RDMA_CORE: Owner = Owner("rdma-core: mana", "linux-rdma@vger.kernel.org");
const DPDK: Owner = Owner("net/mana", "dev@dpdk.org");

pub struct BugReport<'a> {
    pub scenario: &'a Scenario,
    pub run: &'a Record,
    /// The one that is closest to the cause comes first. There is at least one.
    pub problems: &'a [Problem],
    pub kernel: &'a Kernel,
    /// The name of the file with its config, if that is known.
    pub config: Option<&'a str>,
    pub private: &'a Private,
}

/// The lines that provoke the bug. There are none if a step is a script.
fn provocation(content: &Content) -> Option<Program> {
    let end = content.steps.iter().rposition(|step| step.may_fail);
    let steps = &content.steps[..end.map_or(content.steps.len(), |last| last + 1)];
    let mut lines = Vec::new();
    for step in steps {
        if !step.run.is_absent() {
            return None;
        }
        // The other steps only set the scene, but for their faults.
        let counts = |line: &&Line| end.is_none() || step.may_fail || need_of(line) > Need::Nothing;
        lines.extend(step.lines.iter().filter(counts).cloned());
    }
    let mut rules = content.device.rules();
    rules
        .all(|rule| rule.is_optional())
        .then_some(Program(lines))
}

impl BugReport<'_> {
    fn bug(&self) -> Option<&Bug> {
        let shows = self.run.judgement.shows_bug;
        self.scenario.content.bug.as_ref().filter(|_| shows)
    }

    fn owner(&self) -> Owner {
        let first = &self.problems[0];
        let cause = self.bug().and_then(|bug| bug.cause.as_deref());
        let place = cause.or(first.signature.driver_function());
        let content = &self.scenario.content;
        let names = |project| {
            let driver = Recipe::of(project).map_or("", |recipe| recipe.driver);
            first.witness == Witness::Program && first.evidence.iter().any(|it| it.contains(driver))
        };
        let is_of_a_program = matches!(first.witness, Witness::Step | Witness::Program);
        let uses_dpdk = content.is_for(Project::Dpdk)
            || content
                .guest
                .packages
                .iter()
                .any(|it| it.0.contains("dpdk"));
        let is_of_user_space = self
            .bug()
            .is_some_and(|it| matches!(it.has, Versions::Userspace(_)));
        if names(Project::Dpdk) || (is_of_a_program && uses_dpdk && !names(Project::RdmaCore)) {
            DPDK
        } else if is_of_user_space || first.witness == Witness::Program {
            RDMA_CORE
        } else if place.unwrap_or(first.headline()).contains("mana_ib") {
            RDMA
        } else {
            ETHERNET
        }
    }

    /// Whether it is known to take an event or a fault, which no program can order.
    fn needs_the_device(&self, program: Option<&Program>) -> bool {
        let is_synthetic = |bug: &Bug| matches!(bug.trigger, Trigger::Synthetic);
        self.bug().is_some_and(is_synthetic) || program.is_some_and(|it| it.needs() > Need::Timing)
    }

    pub fn render(&self) -> String {
        let (first, program) = (&self.problems[0], provocation(&self.scenario.content));
        let privilege = program.as_ref().and_then(|it| Privilege::of(&it.0));
        let upsets_kernel = self.problems.iter().any(|it| it.witness == Witness::Kernel);
        let Owner(prefix, list) = self.owner();
        let title = self.bug().map(|_| &*self.scenario.content.summary);
        let title = title
            .filter(|it| !it.is_empty())
            .unwrap_or(first.signature.as_str());

        let mut text = Text::new(self.private);
        if upsets_kernel && privilege == Some(Privilege::None) {
            text.line("To: security@kernel.org");
        } else {
            text.line(&format!("To: {list}"));
            if list != DPDK.1 {
                text.line("Cc: linux-hyperv@vger.kernel.org");
            }
        }
        text.line(&format!("Subject: [BUG] {prefix}: {title}"));
        self.symptom(&mut text, program.as_ref());
        if let Some(privilege) = privilege {
            text.paragraph(privilege.sentence(upsets_kernel));
        } else if upsets_kernel && !self.needs_the_device(program.as_ref()) {
            text.paragraph(IF_UNPRIVILEGED);
        }
        self.evidence(&mut text);
        self.setting(&mut text);
        text.paragraph("To see it again:");
        text.gap();
        text.command(&self.run.again);
        text.paragraph("That scenario is:");
        text.gap();
        text.trace(self.scenario.text.lines());
        text.finish()
    }

    fn symptom(&self, text: &mut Text, program: Option<&Program>) {
        let (release, version) = (&self.kernel.release, env!("CARGO_PKG_VERSION"));
        text.paragraph(&format!(
            "Linux {release} gives this on an emulated MANA, manasim {version}:"
        ));
        text.gap();
        text.trace([self.problems[0].headline()]);
        let when = self.bug().and_then(|bug| bug.when.as_ref());
        if let Some(when) = when {
            text.paragraph(&format!("What it takes: {when}."));
        } else if let Some(program) = program {
            text.paragraph(&format!("It needs {}:", program.needs()));
            text.gap();
            text.trace(program.0.iter().map(Line::to_string));
        }
        let Some(bug) = self.bug() else { return };
        if matches!(bug.trigger, Trigger::Synthetic) {
            text.paragraph("The trigger is synthetic. It has not been seen on hardware.");
        }
        if let Some(cause) = &bug.cause {
            let (how, proof) = match &bug.confirmed_by {
                Some(change) => ("", format!(" This change makes it go away: {change}.")),
                None => (", as read from the source", String::new()),
            };
            text.paragraph(&format!("The cause{how}: {cause}.{proof}"));
        }
    }

    fn evidence(&self, text: &mut Text) {
        let told = leading(self.problems);
        for problem in told.iter().filter(|it| it.evidence.len() > 1) {
            text.gap();
            text.trace(problem.evidence.iter().take(SHOWN_TRACE_LINES));
        }
        let is_told = |one: &&Problem| told.iter().any(|it| it.signature == one.signature);
        let others = Vec::from_iter(self.problems.iter().filter(|it| !is_told(it)));
        if !others.is_empty() {
            text.paragraph("The same run also gives:");
            text.gap();
            text.trace(others.iter().take(SHOWN_OTHERS).map(|it| it.headline()));
        }
    }

    fn setting(&self, text: &mut Text) {
        let (kernel, mut lines) = (self.kernel, self.run.drivers.patches.clone());
        lines
            .iter_mut()
            .for_each(|subject| subject.insert_str(0, "with "));
        let packages = kernel.origin.lines().filter(|_| kernel.core.is_none());
        lines.extend(packages.map(String::from));
        for build in &self.run.drivers.user_builds {
            lines.push(build.title.clone());
            lines.extend(
                build
                    .patches
                    .iter()
                    .map(|subject| format!("with {subject}")),
            );
        }
        if let Some(config) = &kernel.config {
            let on = Vec::from_iter(CHECKERS.into_iter().filter(|option| config.has(option)));
            lines.extend((!on.is_empty()).then(|| format!("checkers: {}", on.join(", "))));
        }
        lines.push(
            self.config
                .map_or("its config is not known".into(), |file| {
                    format!("config: the attached {file}")
                }),
        );
        text.paragraph(&format!("The kernel is {}:", origin_of(kernel)));
        text.gap();
        text.trace(lines);
    }
}

#[test]
fn a_fault_in_the_setup_counts_and_the_scene_and_the_frame_do_not() {
    let step = |more, line| format!("[[step]]\nname = 'it'\n{more}\ndo = ['{line}']\n");
    let privilege = |setup| {
        let steps = [
            step("", setup),
            step("may-fail = true", "uverbs reg-mr"),
            step("", "remove-functions"),
        ];
        let text = format!("version = 1\n{}", steps.concat());
        let content = Scenario::parse("n", "f", text.as_bytes()).unwrap().content;
        Privilege::of(&provocation(&content).unwrap().0)
    };
    assert_eq!(privilege("await-gid"), Some(Privilege::None));
    assert_eq!(privilege("manasim ctl reset"), None);
}
