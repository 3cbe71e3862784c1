//! `manatest doctor`.

use manasim_qemu::Host;

use crate::output::print;
use crate::verdict::COULD_NOT_TEST;

pub fn doctor(host: &Host) -> u8 {
    let needs = host.survey();
    for need in &needs {
        let (Ok(text) | Err(text)) = &need.state;
        print(&format!(
            "{:<12}{}\n",
            format!("{}:", need.name),
            text.replace('\n', "\n            ")
        ));
    }
    if needs.iter().all(|need| need.state.is_ok()) {
        0
    } else {
        COULD_NOT_TEST
    }
}
