//! Finding the kernel's reports of its own trouble.

/// A WARN, BUG, oops, panic, hung task or lockup.
#[derive(Debug)]
pub struct Splat {
    pub title: String,
    /// The source file and function of a WARN.
    pub warn_site: Option<(String, String)>,
    /// The functions of the call trace, innermost first, without the guesses.
    pub stack: Vec<String>,
    /// A driver had begun a reset cycle and not ended it.
    pub in_reset: bool,
}

/// How the first line of a report begins.
const OPENINGS: &[&str] = &[
    "WARNING: ",
    "BUG: ",
    "BUG ",
    "kernel BUG at ",
    "Oops: ",
    "general protection fault",
    "Kernel panic - ",
    "INFO: task ",
    "watchdog: BUG: ",
    "rcu: INFO: ",
    "UBSAN: ",
    "RTNL: assertion failed",
];
const CLOSINGS: &[&str] = &["---[ end ", "</TASK>"];
const RESET_START: &str = "MANA reset cycle start";
const RESET_ENDS: &[&str] = &[
    "MANA reset cycle completed",
    "MANA reset cycle failed",
    "resume failed, rescanning",
];

pub fn find_splats(lines: &[String]) -> Vec<Splat> {
    let mut splats: Vec<Splat> = Vec::new();
    let (mut is_open, mut resets) = (false, 0usize);
    for line in lines {
        resets += usize::from(line.ends_with(RESET_START));
        resets = resets.saturating_sub(RESET_ENDS.iter().any(|end| line.contains(end)).into());
        let current = splats.last_mut().filter(|_| is_open);
        // An oops follows the line that gives its cause.
        let continues = line.starts_with("Oops: ")
            && current
                .as_ref()
                .is_some_and(|splat| splat.title.contains("BUG") && splat.stack.is_empty());
        if OPENINGS.iter().any(|opening| line.starts_with(opening)) && !continues {
            is_open = true;
            splats.push(Splat {
                title: line.clone(),
                warn_site: warn_site(line),
                stack: Vec::new(),
                in_reset: resets > 0,
            });
        } else if CLOSINGS
            .iter()
            .any(|closing| line.trim_start().starts_with(closing))
        {
            is_open = false;
        } else if let Some(splat) = current {
            // The call trace leaves out the function that the CPU was in.
            let frame = line.strip_prefix(' ').or(line
                .strip_prefix("RIP: 0010:")
                .filter(|_| splat.stack.is_empty()));
            splat.stack.extend(frame.and_then(function_at_start));
        }
    }
    splats
}

/// The name in `name.cold+0x1a/0x90`, without the compiler's suffix.
fn function_at_start(text: &str) -> Option<String> {
    let (symbol, _) = text.split(' ').next()?.split_once("+0x")?;
    symbol.split('.').next().map(str::to_owned)
}

/// Reads both `CPU: 0 PID: 1 at FILE:LINE FUNCTION+0x..` and, since Linux 6.19,
/// `FILE:LINE at FUNCTION+0x.., CPU#0`.
fn warn_site(title: &str) -> Option<(String, String)> {
    let words = title.strip_prefix("WARNING: ")?.split(' ');
    let file = words.clone().find_map(|word| {
        let (file, line) = word.rsplit_once(':')?;
        line.parse::<u32>().ok().map(|_| file)
    })?;
    Some((file.to_owned(), words.clone().find_map(function_at_start)?))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn splats(log: &str) -> Vec<Splat> {
        find_splats(&log.lines().map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn both_forms_of_a_warn_give_its_site_and_stack() {
        for title in [
            "WARNING: CPU: 1 PID: 7 at net/core/xdp.c:146 xdp_rxq_info_unreg.part.0+0x2c/0x40 [m]",
            "WARNING: net/core/xdp.c:146 at xdp_rxq_info_unreg+0x2c/0x40 [m], CPU#1: ip/7",
        ] {
            let log = format!(
                "{title}\nCall Trace:\n <TASK>\n ? guess+0x1/0x2\n inner.cold+0x1/0x2 [m]\n \
                 outer+0x3/0x4\n </TASK>\n later+0x1/0x2"
            );
            let [splat] = &splats(&log)[..] else {
                panic!("expected one splat")
            };
            assert_eq!(
                splat.warn_site,
                Some(("net/core/xdp.c".into(), "xdp_rxq_info_unreg".into()))
            );
            assert_eq!(splat.stack, ["inner", "outer"]);
        }
    }

    #[test]
    fn an_oops_and_its_cause_are_one_report() {
        let log = "BUG: kernel NULL pointer dereference, address: 0\n#PF: error_code(0)\n\
                   Oops: Oops: 0000 [#1] SMP\nRIP: 0010:here+0x1/0x2\n f+0x1/0x2\n---[ end trace 0 ]---\n\
                   Kernel panic - not syncing: Fatal exception";
        assert_eq!(splats(log)[0].stack, ["here", "f"]);
        let titles: Vec<_> = splats(log).into_iter().map(|splat| splat.title).collect();
        assert_eq!(
            titles,
            [log.lines().next().unwrap(), log.lines().last().unwrap()]
        );
    }

    #[test]
    fn other_trouble_is_found_and_ordinary_lines_are_not() {
        for title in [
            "INFO: task ip:99 blocked for more than 120 seconds.",
            "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [a:1]",
            "WARNING: possible circular locking dependency detected",
            "kernel BUG at mm/slub.c:1!",
            "Oops: general protection fault, probably for non-canonical address",
        ] {
            assert_eq!(splats(title).len(), 1, "{title}");
        }
        assert!(
            splats("RETBleed: WARNING: Spectre v2\nmana: Failed to fence RQ 0: -110").is_empty()
        );
    }
}
