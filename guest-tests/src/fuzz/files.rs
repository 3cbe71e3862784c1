//! The targets for the files that users write or bring.

use manasim_subject::Binary;

use crate::options::GuestOptions;
use crate::scenario::{self, Scenario};
use crate::watch::ModuleCode;

/// Reads the input as a config file and as a scenario. Each is refused with its line, or is usable.
pub fn files(input: &[u8]) {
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

/// Reads the input as `--module`, coverage and rules on calls do.
pub fn module(input: &[u8]) {
    if let Ok(binary) = Binary::parse(input) {
        binary.info("name");
        let _ = binary.line_table();
        let _ = ModuleCode::read(input);
    }
}

#[test]
fn any_damaged_module_is_read_or_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["-g", "-O", "--emit=obj", "../fuzz/module.rs", "-o"]);
    assert!(rustc.arg(file.path()).status().unwrap().success());
    let sample = std::fs::read(file.path()).unwrap();
    let spots = &ModuleCode::read(&sample).unwrap().areas[0].spots;
    assert!(spots.iter().any(|spot| spot.failure.is_some()));
    manasim::fuzz::on_damage(&sample, 20_000, module);
}

#[test]
fn any_scenario_file_is_read_or_refused_with_its_line() {
    let samples: Vec<_> = scenario::BUILT_IN
        .iter()
        .map(|(_, text)| text.as_bytes())
        .collect();
    manasim::fuzz::on_mutations(&samples, 5000, files);
}
