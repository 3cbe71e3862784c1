//! Steps with `do`.

use crate::{read, run_file};

const EVERY_OPERATION: &str = include_str!("operations.toml");

#[test]
fn every_operation_has_its_effect_and_a_hang_names_its_own() {
    let hang = r#"
        [[step]]
        name = "it hangs"
        timeout = "2s"
        do = [
            "manasim ctl fault add --on CONFIG_VPORT_TX --do drop",
            "sleep 0.1; ip link set eth0 up",
        ]"#;
    let (run, folder) = run_file(&format!("{EVERY_OPERATION}{hang}"), &[]);
    let texts = ["running: ip link set eth0 up", "blocked: operation"];
    let run = run.expect(1, &texts);
    assert_eq!(run.stdout.matches("not ok").count(), 2, "{}", run.stdout);
    let evidence = read(folder.path(), "out/mine/evidence.json");
    for outcome in [r#""errno":19"#, r#""outcome":"unfinished""#] {
        assert!(evidence.contains(outcome), "{evidence}");
    }
}

#[test]
#[ignore = "it takes minutes to fetch and boot a guest of arm64"]
fn every_operation_works_on_arm64() {
    let (run, folder) = run_file(EVERY_OPERATION, &["--arch", "arm64"]);
    run.expect(0, &[]);
    let evidence = read(folder.path(), "out/mine/evidence.json");
    assert!(!evidence.contains("netlink does not list them"));
}

#[test]
fn a_syntax_error_in_a_line_of_shell_is_told_before_any_boot() {
    let text = "version = 1\n[[step]]\nname = 'a'\ndo = [\n'traffic',\n'fi',\n]";
    run_file(text, &[])
        .0
        .expect(2, &["mine.toml:6: syntax error"]);
}
