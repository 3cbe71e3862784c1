//! Whether two signatures are those of one problem, in two builds of the drivers.
//!
//! A rename, other inlining or a tail call changes a trace and not the problem. So a function that
//! only one build has stands for any, and one trace may have callers that the other leaves out.
//! But where each has a caller of its own, the two have come by different paths.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::signature::{Frame, Functions, Report, Signature};
use crate::kernel_log::SplatKind;

/// A signature, and the drivers that have given it.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub signature: &'a Signature,
    pub functions: &'a Functions,
}

impl Signature {
    pub fn in_build<'a>(&'a self, functions: &'a Functions) -> Seen<'a> {
        let signature = self;
        Seen {
            signature,
            functions,
        }
    }

    /// For two of one build.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.in_build(Functions::UNKNOWN)).is_same(other.in_build(Functions::UNKNOWN))
    }

    /// Whether the two agree up to the drivers' function that has gone wrong and its caller. Who has
    /// called that, such as an unbind or a reset, makes another problem but seldom another cause.
    pub fn has_same_place(&self, other: &Self) -> bool {
        fn place(report: &Report) -> impl Iterator<Item = &String> {
            let depth = if report.has_drivers() { 2 } else { usize::MAX };
            report
                .path()
                .iter()
                .take(depth)
                .map(|frame| &frame.function)
        }
        let reports = self.report.as_ref().zip(other.report.as_ref());
        self.as_str() == other.as_str()
            || reports.is_some_and(|(a, b)| is_same_sort(a, b) && place(a).eq(place(b)))
    }
}

impl Seen<'_> {
    pub fn is_same(self, other: Self) -> bool {
        match (&self.signature.report, &other.signature.report) {
            (None, None) => {
                self.signature == other.signature || self.words(other) == other.words(self)
            }
            (Some(own), Some(its)) if is_same_sort(own, its) => {
                let is_bystander =
                    |one: &Signature| one.is_hung_at_a_lock() && one.driver_function().is_none();
                let own_path = Path::new(own, other.functions);
                let its_path = Path::new(its, self.functions);
                // Which of the tasks that wait for a lock is reported is chance.
                (is_bystander(self.signature) && is_bystander(other.signature))
                    || own_path.is_same(&its_path)
            }
            _ => false,
        }
    }

    /// Those of a plain text. A step may name functions, as the leak check does in their order.
    fn words(&self, other: Self) -> (Vec<&str>, Vec<&str>) {
        let words = self.signature.as_str().split([' ', '\'']);
        let (mut names, rest): (Vec<_>, _) =
            words.partition(|word| self.functions.0.contains(*word));
        for name in names.iter_mut().filter(|name| other.functions.lacks(name)) {
            *name = "";
        }
        names.sort_unstable();
        (rest, names)
    }
}

fn is_same_sort(a: &Report, b: &Report) -> bool {
    fn words(report: &Report) -> impl Iterator<Item = &str> {
        let is_frame = |word: &&str| report.frames.iter().any(|frame| frame.function == *word);
        report.words.split(' ').filter(move |word| !is_frame(word))
    }
    let has_chance_words = matches!(a.kind, SplatKind::BadAccess | SplatKind::Stall);
    a.kind == b.kind && (has_chance_words || words(a).eq(words(b)))
}

/// A report's frames, as another build sees them.
struct Path<'a> {
    report: &'a Report,
    others_functions: &'a Functions,
}

impl<'a> Path<'a> {
    fn new(report: &'a Report, others_functions: &'a Functions) -> Self {
        Self {
            report,
            others_functions,
        }
    }

    /// Whether the other build has no such function.
    fn is_unmatched(&self, frame: &Frame) -> bool {
        frame.is_of_drivers() && self.others_functions.lacks(&frame.function)
    }

    /// A stall finds a CPU anywhere in its loop.
    fn is_same_stall(&self, other: &Self) -> bool {
        let [own, its] = [self, other].map(|path| path.report.driver_frames().last());
        match (own, its) {
            (Some(own), Some(its)) => {
                own.function == its.function || (self.is_unmatched(own) && other.is_unmatched(its))
            }
            (own, its) => own.is_none() && its.is_none(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        let (a, b) = (self.report, other.report);
        if a.kind == SplatKind::Stall && !a.is_abridged && !b.is_abridged {
            return self.is_same_stall(other);
        }
        let (Some(own_place), Some(its_place)) = (a.frames.first(), b.frames.first()) else {
            return a.frames.is_empty() && b.frames.is_empty();
        };
        let is_abridged = a.is_abridged || b.is_abridged;
        // An inline function of a header warns in the name of whichever function has it.
        let is_same_function = own_place.function == its_place.function;
        if !is_abridged && a.file != b.file && (!is_same_function || own_place.is_of_drivers()) {
            return false;
        }
        // A driver's function that ends in a tail call leaves only the one that has called it.
        if !is_abridged && a.has_drivers() != b.has_drivers() {
            let is_entry =
                |frame: &Frame| [&a.entry, &b.entry].contains(&&Some(frame.function.clone()));
            // Where two CPUs warn at once, one of them is left with no trace.
            let is_bare = a.frames.len().min(b.frames.len()) == 1 && a.kind == SplatKind::Warning;
            return is_same_function && (is_bare || a.frames.iter().chain(&b.frames).any(is_entry));
        }
        let [own, its] =
            [a, b].map(|report| Vec::from_iter(report.path().iter().map(|frame| &frame.function)));
        let parts = capture_diff_slices(Algorithm::Myers, &own, &its);
        let has_common_frame = parts.iter().any(|part| part.tag() == DiffTag::Equal);
        if !has_common_frame && !is_abridged && a.entry != b.entry {
            return false;
        }
        parts.iter().enumerate().all(|(number, part)| {
            let (own, its) = (&a.frames[part.old_range()], &b.frames[part.new_range()]);
            match part.tag() {
                DiffTag::Equal => true,
                _ if number == 0 => self.is_same_place(own, other, its),
                _ if number + 1 == parts.len() => {
                    self.has_same_end(own, other, its) && other.has_same_end(its, self, own)
                }
                _ => self.may_leave_out(own) || other.may_leave_out(its),
            }
        })
    }

    /// Whether these frames say nothing against the callers that the other has in their place.
    fn may_leave_out(&self, frames: &[Frame]) -> bool {
        frames.iter().all(|frame| self.is_unmatched(frame))
    }

    /// For the frames before the first that both have. A tail call never hides the place itself.
    fn is_same_place(&self, own: &[Frame], other: &Self, its: &[Frame]) -> bool {
        let has_moved = |path: &Self, frames: &[Frame]| {
            // A text does not tell which functions its own build had.
            let is_new =
                |frame: &Frame| frame.is_of_drivers() && path.others_functions.is_unknown();
            let is_renamed =
                |frame| path.is_unmatched(frame) || (own.len() == its.len() && is_new(frame));
            frames.iter().all(is_renamed)
        };
        let is_one_missing = (own.iter().any(|frame| self.is_unmatched(frame)))
            || its.iter().any(|frame| other.is_unmatched(frame));
        let is_inlined_in_core = self.report.file.is_some()
            && (own.is_empty() || its.is_empty())
            && !own.iter().chain(its).any(Frame::is_of_drivers);
        // What a freed object has become decides which callee of a function of the kernel's trips over it.
        let is_victim = |path: &Self, frames: &[Frame]| {
            let report = path.report;
            report.kind == SplatKind::BadAccess
                && !report.has_drivers()
                && frames.len() < report.path().len()
        };
        let are_victims =
            is_victim(self, own) && is_victim(other, its) && own.len().max(its.len()) == 1;
        is_inlined_in_core
            || are_victims
            || (is_one_missing && has_moved(self, own) && has_moved(other, its))
    }

    /// For the frames after the last that both have.
    fn has_same_end(&self, own: &[Frame], other: &Self, its: &[Frame]) -> bool {
        if self.may_leave_out(own) || other.may_leave_out(its) && other.report.has_drivers() {
            return true;
        }
        // The text of an earlier release may go on with the task that was interrupted.
        let is_cut = |path: &Self, frames: &[Frame]| {
            path.report.is_in_interrupt && !frames.iter().any(Frame::is_of_drivers)
        };
        (self.report.is_abridged && is_cut(other, its))
            || (other.report.is_abridged && is_cut(self, own))
            || (its.is_empty() && !self.report.has_drivers())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::kernel_log::splats;

    /// A function in upper case is the kernel's, and any other is the driver's.
    pub fn splat(title: &str, path: &str) -> Signature {
        let frame = |name: &str| {
            let is_core = name.starts_with(char::is_uppercase) || name.contains('_');
            format!("{name}+0x1/0x2{}", if is_core { "" } else { " [mana]" })
        };
        let (place, callers) = path.split_once(' ').unwrap_or((path, ""));
        let trace = String::from_iter(
            callers
                .split_whitespace()
                .map(|name| format!("\n {}", frame(name))),
        );
        let log = match title.strip_prefix("WARNING: ") {
            Some(file) => format!("WARNING: {file}:1 at {}{trace}", frame(place)),
            None => format!("{title}\n {}{trace}", frame(place)),
        };
        Signature::of_splat(&splats(&log)[0])
    }

    const WARN: &str = "WARNING: drivers/mana/a.c";

    /// Both builds have `f`, `g`, `h` and `k`. Only the first has `old`, and only the second `new`.
    fn are_same(a: &Signature, b: &Signature) -> bool {
        let build = |own: &str| Functions(["f", "g", "h", "k", own].map(String::from).into());
        let (before, after) = (build("old"), build("new"));
        let (a, b) = (a.in_build(&before), b.in_build(&after));
        assert_eq!(a.is_same(b), b.is_same(a));
        a.is_same(b)
    }

    #[test]
    fn a_rename_other_inlining_or_a_tail_call_makes_no_other_problem() {
        for (before, after) in [
            ("f g old Work", "f g new Work"),
            ("old g Open", "new g Open"),
            ("old Open", "new Open"),
            ("old g h Open", "g h Open"),
            ("f h Open", "new f h Open"),
            ("f g h Open", "f h Open"),
            ("f g h Open", "f g Open"),
            ("Free old g Open", "Free Helper new g Open"),
            ("Free A B C Remove Unbind", "Free A B C f Remove Unbind"),
            ("Free A B C Exit", "Free A B C Close"),
            ("Free", "Free A f Work"),
            ("f Xmit Ping", "f Xmit Timer"),
            ("f handle_softirqs g", "f handle_softirqs h"),
        ] {
            assert!(
                are_same(&splat(WARN, before), &splat(WARN, after)),
                "{before}, {after}"
            );
        }
    }

    #[test]
    fn another_place_or_another_path_does() {
        for (before, after) in [
            ("f g h Open", "f g k Mtu"),
            ("f g h Open", "f k h Open"),
            ("f g Open", "g Open"),
            ("f g Open", "h g Open"),
            ("old g Open", "f g Open"),
            ("old Open", "new Close"),
            ("Free f Open", "f Open"),
            ("Free f Open", "Free Close"),
            ("Free f Open", "Unmap f Open"),
        ] {
            assert!(
                !are_same(&splat(WARN, before), &splat(WARN, after)),
                "{before}, {after}"
            );
        }
        assert!(!are_same(
            &splat(WARN, "f g"),
            &splat("WARNING: include/net/lock.h", "f g")
        ));
        assert!(are_same(
            &splat(WARN, "f g"),
            &splat("WARNING: drivers/mana/b.c", "f g")
        ));
    }

    #[test]
    fn chance_makes_no_other_problem() {
        let hung = "INFO: task ip:99 blocked for more than 120 seconds.";
        let (null, poison) = (
            "BUG: kernel NULL pointer dereference",
            "Oops: general protection fault, at 0x6b",
        );
        let bug = |line| format!("kernel BUG at drivers/mana/mana_en.c:{line}!");
        let kasan = |name| format!("BUG: KASAN: double-free in {name}+0x1/0x2");
        for (a, b, expected) in [
            (splat(null, "f g"), splat(poison, "f g"), true),
            (
                splat(poison, "Stop Both Store"),
                splat(poison, "Remove Both Store"),
                true,
            ),
            (
                splat(poison, "Stop Both Store"),
                splat(poison, "Remove Other Store"),
                false,
            ),
            (
                splat(poison, "Stop f Store"),
                splat(poison, "Remove f Store"),
                false,
            ),
            (splat(&bug(372), "f g"), splat(&bug(373), "f g"), true),
            (splat(&bug(372), "f g"), splat(null, "f g"), false),
            (
                splat(&kasan("old"), "old g"),
                splat(&kasan("new"), "new g"),
                true,
            ),
            (
                splat("rcu: INFO: stall", "f g"),
                splat("watchdog: BUG: soft lockup", "h g"),
                true,
            ),
            (
                splat(hung, "__mutex_lock Dad"),
                splat(hung, "__mutex_lock Linkwatch"),
                true,
            ),
            (
                splat(hung, "__mutex_lock f"),
                splat(hung, "__mutex_lock g"),
                false,
            ),
        ] {
            assert_eq!(are_same(&a, &b), expected, "{a}, {b}");
        }
    }

    #[test]
    fn a_step_may_name_functions_that_are_renamed() {
        let leaks = |names| Signature::plain(format!("s: it: `test -z '{names}'` failed"));
        assert!(are_same(&leaks("old f"), &leaks("f new")));
        assert!(!are_same(&leaks("f"), &leaks("f new")));
        assert!(!are_same(&leaks("f"), &leaks("g")));
    }

    #[test]
    fn the_text_has_the_kind_and_the_nearest_callers() {
        let hung = "INFO: task ip:99 blocked for more than 120 seconds.";
        for (signature, expected) in [
            (
                splat("WARNING: a.c", "Free f Core g h"),
                "WARNING: Free < f < g",
            ),
            (
                splat(hung, "__schedule A B C D E"),
                "hung task: A < B < C < D",
            ),
            (
                splat("kernel BUG at mana/mana_en.c:372!", "f"),
                "kernel BUG at: f",
            ),
            (
                splat("rcu: INFO: stall", "f handle_softirqs g"),
                "rcu: INFO: stall: f < g",
            ),
        ] {
            assert_eq!(signature.as_str(), expected);
        }
    }

    #[test]
    fn the_text_of_any_release_names_its_problem_and_no_other() {
        let functions = Functions(
            ["mana_a", "mana_b", "mana_c", "mana_new"]
                .map(String::from)
                .into(),
        );
        let warns = |path| splat(WARN, path);
        for (text, signature, expected) in [
            (
                "WARNING: F < mana_a < mana_b",
                warns("F mana_a mana_b mana_c"),
                true,
            ),
            (
                "WARNING: F < mana_a < mana_b",
                warns("F helper mana_a mana_b"),
                true,
            ),
            (
                "WARNING: F < mana_a < mana_old",
                warns("F mana_a mana_new"),
                true,
            ),
            ("WARNING: mana_old < mana_a", warns("mana_new mana_a"), true),
            (
                "WARNING: mana_a < mana_b",
                warns("mana_a handle_softirqs mana_b"),
                true,
            ),
            (
                "WARNING: F < mana_b",
                warns("F G handle_softirqs mana_b"),
                true,
            ),
            ("WARNING: F < G < H < K", warns("F G H K L"), true),
            (
                "kernel BUG at mana/mana_en.c:372!: mana_a",
                splat("kernel BUG at mana/mana_en.c:9!", "mana_a"),
                true,
            ),
            (
                "WARNING: F < mana_a < mana_b",
                warns("F mana_a mana_c"),
                false,
            ),
            ("WARNING: mana_c < mana_a", warns("mana_new mana_a"), false),
            ("WARNING: F < mana_a", warns("F G H"), false),
            ("WARNING: F < G < H < K", warns("F mana_a"), false),
            ("hung task: F < mana_a", warns("F mana_a"), false),
        ] {
            let listed = Signature::from_text(text);
            let is_same = listed
                .in_build(Functions::UNKNOWN)
                .is_same(signature.in_build(&functions));
            assert_eq!(is_same, expected, "{text}, {signature}");
        }
    }
}
