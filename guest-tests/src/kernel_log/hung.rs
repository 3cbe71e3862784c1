//! The reports of hung tasks, which the kernel repeats for as long as a task waits.

use std::collections::HashMap;

use super::kinds::SplatKind;
use super::splat::Splat;

const WAITER: &str = " blocked for more than ";
const OWNER: &str = " likely ";

/// Keeps the first trace of a lock's owner in each wait. The owner need not be hung itself,
/// so a later trace shows it wherever it has got to.
pub(super) fn drop_later_traces_of_owners(splats: &mut Vec<Splat>) {
    let (mut waited, mut seen) = (None, HashMap::new());
    splats.retain(|splat| {
        if splat.kind != SplatKind::HungTask {
            return true;
        }
        if let Some((_, rest)) = splat.title.split_once(WAITER) {
            waited = rest.split(' ').next().and_then(|s| s.parse::<u32>().ok());
        } else if let Some(now) = waited.filter(|_| splat.title.contains(OWNER)) {
            // The title names both tasks.
            let before = seen.insert(splat.title.clone(), now);
            return before.is_none_or(|before| now <= before);
        }
        true
    });
}

#[cfg(test)]
mod tests {
    use crate::kernel_log::find::tests::splats;

    fn report(waiter: &str, seconds: u32, owners_place: &str) -> String {
        let trace = |place| format!("task:a state:D\nCall Trace:\n {place}+0x1/0x2\n </TASK>");
        format!(
            "INFO: task {waiter} blocked for more than {seconds} seconds.\n{}\n\
             INFO: task {waiter} is blocked on a mutex likely owned by task kworker/0:1:12.\n{}\n",
            trace("lock"),
            trace(owners_place)
        )
    }

    #[test]
    fn an_owner_that_moves_on_is_not_hung_in_each_place() {
        let log = [
            report("ip:9", 120, "drains"),
            report("ip:9", 122, "moves_on"),
            report("ethtool:10", 120, "for_another_task"),
            report("ip:9", 124, "moves_on"),
            report("ip:9", 120, "in_another_wait"),
        ];
        let splats = splats(&log.concat());
        let places = splats.iter().map(|splat| &*splat.stack[0].function);
        let (waiters, owners): (Vec<_>, Vec<_>) = places.partition(|place| *place == "lock");
        assert_eq!(waiters.len(), 5);
        assert_eq!(owners, ["drains", "for_another_task", "in_another_wait"]);
    }
}
