//! What a config adds to the device, as `--device` gives it to a guest.

use std::fs;

use crate::check::patches;
use crate::manual::{TOP, blocks};
use crate::{in_folder, one_step, read, run_file};

#[test]
fn the_manuals_additions_serve_a_driver_that_sends_a_newer_request() {
    let folder = patches();
    let page = fs::read_to_string(format!("{TOP}/docs/manasim.md")).unwrap();
    let config = blocks(&page, "toml").find(|it| it.contains("[[request]]"));
    fs::write(folder.path().join("next.toml"), config.unwrap()).unwrap();
    let rule = "[[device.fault]]\non = 'CONFIG_VPORT_TX'\nmatch.x_priority = 0\ndo = 'fail'";
    let run = "if ip link set eth0 up; then exit 1; fi; ip link set eth0 up";
    fs::write(folder.path().join("mine.toml"), one_step(run, rule)).unwrap();

    let command = "run --patch newer-request.patch --out out mine.toml";
    in_folder(&folder, command).expect(2, &["mine.toml", "x_priority"]);
    let run = in_folder(&folder, &format!("{command} --device next.toml")).expect(0, &[]);
    assert!(!run.stdout.contains("does not know"), "{}", run.stdout);
    let trace = read(folder.path(), "out/mine/device.jsonl");
    assert!(trace.contains(r#""x_priority":0"#));
}

#[test]
fn a_hole_in_the_list_of_devices_is_passed_over() {
    let run = |count: u32| {
        let rule = format!(
            "[[device.fault]]\non = 'LIST_DEVICES'\ndo = 'override'
            set = {{ 'devs[0]' = 0, 'devs[1]' = 0, 'devs[2]' = 2, 'devs[40]' = 3, num_of_devs = {count} }}"
        );
        run_file(&one_step("ls /sys/class/infiniband/mana_0", &rule), &[]).0
    };
    run(2).expect(0, &[]);
    run(1).expect(1, &["No such file"]);
}
