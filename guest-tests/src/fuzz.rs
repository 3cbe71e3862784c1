//! The fuzz target for the files that users write.

use crate::options::GuestOptions;
use crate::scenario::{self, Scenario};

/// Reads the input as a config file and as a scenario. Each is refused with its line, or is usable.
pub fn fuzz_files(input: &[u8]) {
    manasim::fuzz::config(input);
    match Scenario::parse("name", "file", input) {
        Ok(scenario) => {
            let content = &scenario.content;
            content.unplugged_at_boot();
            let _ = scenario::find_mistakes(&scenario, content.guest.nics.0, content.device.ports);
            manasim::fuzz::check_config(
                GuestOptions::default()
                    .plan(&content.guest, &content.device)
                    .device,
            );
        }
        Err(error) => assert!(error.to_string().starts_with("file:"), "{error}"),
    }
}

#[test]
fn any_scenario_file_is_read_or_refused_with_its_line() {
    let samples: Vec<_> = scenario::BUILT_IN
        .iter()
        .map(|(_, text)| text.as_bytes())
        .collect();
    manasim::fuzz::on_mutations(&samples, 5000, fuzz_files);
}
