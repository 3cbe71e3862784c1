//! Repeats, shards, baselines, sweeps, and the files that they write.

use std::fs;
use std::path::Path;
use std::process::Command;

use quick_junit::Report;
use tempfile::TempDir;

use crate::{finish, in_folder, read};

#[test]
fn shards_merge_into_a_flaky_count_and_a_baseline_excuses_only_what_it_lists() {
    let folder = TempDir::new().unwrap();
    let scenario = |command: &str| {
        let text = format!(
            "version = 1\n[[step]]\nname = 'a <b> & c'\nrun = '''printf '<x>]]>\\1\\n'; {command}'''"
        );
        fs::write(folder.path().join("mine.toml"), text).unwrap();
    };
    let run = |more: &str| {
        in_folder(
            &folder,
            &format!("run --no-modprobe --share . mine.toml {more}"),
        )
    };
    scenario(r#"mkdir "$MANATEST_SHARE/once""#);
    run("--repeat 2 --shard 1/2 --out a").expect(0, &["1..1\n", "\nok 1 mine (run 1)\n"]);
    run("--repeat 2 --shard 2/2 --out b").expect(
        1,
        &[
            "again: manatest run --kernel 7.",
            "--no-modprobe mine.toml\n",
        ],
    );

    in_folder(&folder, "merge a --out half").expect(125, &["shard 2/2: not tested"]);
    let texts = [
        "1..2\n",
        "\nnot ok 2 mine (run 2)\n",
        "mine is flaky: 1 passed, 1 failed",
        ", 1 flaky;",
    ];
    in_folder(&folder, "merge a b --out all").expect(1, &texts);
    let junit = Report::deserialize_from_str(&read(folder.path(), "all/junit.xml")).unwrap();
    assert_eq!((junit.tests, junit.failures), (12, 1));
    assert_eq!(
        junit.test_suites[1].test_cases[1].name.as_str(),
        "a <b> & c"
    );

    let baseline = in_folder(&folder, "baseline all").expect(0, &["mine: a <b> & c: `mkdir"]);
    fs::write(folder.path().join("known.toml"), baseline.stdout).unwrap();
    fs::create_dir(folder.path().join("other")).unwrap();
    let other = read(folder.path(), "mine.toml").replace("mkdir", "rm");
    fs::write(folder.path().join("other/mine.toml"), other).unwrap();
    let texts = [
        "  ok 2 a <b> & c # XFAIL\n",
        "\nok 1 mine # XFAIL\n",
        "\nnot ok 2 mine\n",
    ];
    run("other/mine.toml --jobs 2 --baseline known.toml --out c").expect(1, &texts);
}

#[test]
fn a_sweep_finds_a_bug_that_it_was_not_told_of() {
    let folder = TempDir::new().unwrap();
    let [sweep, _] = crate::manual::examples("Hunt for bugs", &folder);
    let texts = ["# confirmed by run", "\n  ok 2 fail-CREATE_WQ_OBJ-2\n"];
    let finished = sweep.run(&folder, 1).expect(1, &texts);
    assert!(
        !finished.stderr.contains("no saved guest can be had"),
        "{}",
        finished.stderr
    );
    let file = read(folder.path(), "swept/findings/1.toml");
    assert!(
        file.contains("--on CREATE_WQ_OBJ --nth 3 --do fail")
            && file.contains(r#"kernel = "6.12.107""#)
    );
    in_folder(&folder, "sweep link-op").expect(2, &["the workloads are dpdk"]);
}

/// Evaluates `script`, the body of a function of `page`, in a browser that shows the report.
fn in_browser(out: &Path, script: &str) -> String {
    let probe = format!(
        r#"<iframe src="report.html" width="1000" height="800" onload="document.title =
           'result: ' + (page => {{ {script} }})(this.contentDocument)"></iframe>"#
    );
    fs::write(out.join("probe.html"), probe).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]);
    chromium.args([
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", out.join("profile").display()));
    let page = finish(chromium.arg(out.join("probe.html")))
        .expect(0, &["<title>result: "])
        .stdout;
    let (_, result) = page.split_once("<title>result: ").unwrap();
    result.split_once("</title>").unwrap().0.to_owned()
}

#[test]
#[ignore = "it needs chromium on the PATH"]
fn the_report_shows_a_browser_which_request_was_in_flight() {
    let folder = TempDir::new().unwrap();
    let text = r#"version = 1
        no-audit = "the port is left hanging"
        [[step]]
        name = "<img src=x> hangs"
        run = '''
        manasim ctl hwc-timeout 100000
        manasim ctl fault add --on CONFIG_VPORT_TX --do drop
        ip link set eth0 up &
        until manasim ctl fault list | grep 'fired 1'; do :; done
        echo 'WARNING: <script>document.body.remove()</script>' >/dev/kmsg
        manasim ctl flr
        echo 'in the window' >/dev/kmsg
        '''"#;
    fs::write(folder.path().join("mine.toml"), text).unwrap();
    in_folder(&folder, "run mine.toml --out out").expect(1, &[]);
    let script = "
        const one = selector => page.querySelector(selector);
        const height = selector => one(selector).getBoundingClientRect().height;
        const marked = one(one('.marks .splat').getAttribute('href'));
        const before = height('.rows .request');
        one('input.request').click();
        return [
            page.querySelectorAll('script, img, link').length,
            marked.innerText.includes('body.remove()'),
            marked.innerText.match(/In flight: \\w+/),
            one('.row.reset.kernel').innerText.includes('in the window'),
            height('.window') > 0,
            before > 0 && height('.rows .request') == 0,
            page.documentElement.scrollWidth <= 1000,
        ].join()";
    assert_eq!(
        in_browser(&folder.path().join("out"), script),
        "0,true,In flight: CONFIG_VPORT_TX,true,true,true,true"
    );
}
