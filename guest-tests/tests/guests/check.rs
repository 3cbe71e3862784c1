//! Patches, modules and coverage: `--patch`, `--module`, `check` and `compare`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::manual::{Example, TOP, examples};
use crate::{Finished, finish, in_folder, manatest, one_step, read, run_file};

/// A folder with the drivers' source in `linux/`, and the patches that are made from it.
pub fn patches() -> TempDir {
    let folder = TempDir::new().unwrap();
    in_folder(&folder, "source linux").expect(0, &[]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/patches/make.py");
    let mut python = Command::new("python3");
    finish(
        python
            .current_dir(folder.path())
            .args(["-B", script, "linux", "."]),
    )
    .expect(0, &[]);
    folder
}

fn adding(file: &str, old_lines: usize, text: &str) -> String {
    let old = if old_lines == 0 {
        "/dev/null".into()
    } else {
        format!("a/{file}")
    };
    let added: String = text.lines().map(|line| format!("+{line}\n")).collect();
    format!(
        "--- {old}\n+++ b/{file}\n@@ -{old_lines},0 +{},{} @@\n{added}",
        old_lines + 1,
        text.lines().count()
    )
}

fn appending(folder: &TempDir, file: &str, text: &str) -> String {
    adding(
        file,
        read(&folder.path().join("linux"), file).lines().count(),
        text,
    )
}

#[track_caller]
fn assert_fit_for_mail(check: &Finished, folder: &Path) {
    let is_trace =
        |line: &str| line.starts_with("    ") && (line.contains("+0x") || line.contains(": "));
    let is_wide =
        |line: &&str| line.chars().count() > 72 && !is_trace(line) && !line.ends_with(")");
    assert_eq!(check.stdout.lines().skip(1).find(is_wide), None);
    assert!(
        !check.stdout.contains(folder.to_str().unwrap()),
        "{}",
        check.stdout
    );
}

/// `.ci/run` validates these with `kcidb-io`.
fn keep_for_ci(out: &Path, name: &str) {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kcidb-{name}.json"));
    fs::copy(out.join("kcidb.json"), kept).unwrap();
}

#[test]
fn a_fix_and_a_regression_are_told_apart() {
    let folder = patches();
    let only = "--only defects/eq-region-leak,defects/early-completion";
    let texts = [
        "manatest: nothing new, 1 fixed, 1 unchanged",
        "\nfixed: The DMA region of an EQ that cannot be created is never destroyed (defects/eq-region-leak)\n",
        "\nProblems that the base has too: 1;",
        "with [PATCH] fix: eq-region-leak\n",
        "ran: gdma_main.c:",
    ];
    in_folder(
        &folder,
        &format!("check {only} --out fix fix-eq-region-leak.patch"),
    )
    .expect(0, &texts);
    // One of its lines has no code of its own, so it is not seen to run.
    assert!(read(folder.path(), "fix/b4.json").contains(r#""status": "warn""#));
    let blocks = read(folder.path(), "fix/patched/coverage.blocks");
    assert!(blocks.contains("\nmana mana_gd_intr+0x"), "{blocks}");
    // What is the same on both sides leaves no logs.
    assert!(
        !folder
            .path()
            .join("fix/patched/defects/early-completion")
            .exists()
    );
    keep_for_ci(&folder.path().join("fix"), "fix");

    fs::remove_dir_all(folder.path().join("linux")).unwrap();
    let [making @ .., check] = examples::<5>("Check a patch", &folder);
    for example in making {
        example.run(&folder, 0);
    }
    let texts = [
        "[mana]  drivers/net/ethernet/microsoft/mana/gdma_main.c:",
        "1 of 2 changed lines not seen to run",
        "it has stopped early",
    ];
    let check = check.run(&folder, 1).expect(1, &texts);
    assert_fit_for_mail(&check, folder.path());
    keep_for_ci(&folder.path().join("bad"), "regression");

    let (_, again) = check.stdout.split_once("To see it again:\n").unwrap();
    let again = again.split("\n\n").next().unwrap();
    let again = shlex::split(&again.replace("\\\n", "")).unwrap();
    fs::copy(
        folder.path().join("bad/new-1.toml"),
        folder.path().join("new-1.toml"),
    )
    .unwrap();
    let texts = [
        "# patch: eq.patch",
        "# mana.ko: sha256 ",
        "made by CREATE_QUEUE",
    ];
    finish(manatest().current_dir(folder.path()).args(&again[1..])).expect(1, &texts);

    in_folder(&folder, "compare bad/base bad/patched").expect(1, &["\nnew: finding: EQ made by"]);
    in_folder(&folder, "compare bad/patched bad/base").expect(0, &["\nfixed: finding: EQ made by"]);
    in_folder(&folder, "compare bad/base fix/base --format nipa")
        .expect(4, &[r#""result": "skip""#]);
}

#[test]
fn a_patch_that_cannot_be_tested_says_why_and_a_build_reaches_nothing_outside() {
    let folder = patches();
    let exec = |patch: &str| {
        fs::write(folder.path().join("p"), patch).unwrap();
        in_folder(&folder, "exec --dry-run --patch p -- true")
    };
    let [file, makefile] = ["shm_channel.c", "Makefile"]
        .map(|name| format!("drivers/net/ethernet/microsoft/mana/{name}"));
    exec("words").expect(2, &["neither a unified diff nor a mail"]);
    let stale = format!("--- a/{file}\n+++ b/{file}\n@@ -5 +5 @@\n-no such line\n+x\n");
    exec(&stale).expect(
        125,
        &[
            "does not apply to Linux",
            "needs a checkout",
            "no such line",
        ],
    );
    let link = format!("diff --git a/{file}.h b/{file}.h\nnew file mode 120000\n");
    exec(&(link + &adding(&format!("{file}.h"), 0, "/etc/hostname"))).expect(125, &["is a link"]);
    let docs = adding("Documentation/x.rst", 0, "x");
    let texts = [
        "Documentation/x.rst is left out",
        "shm_channel.c:",
        "#error mine",
    ];
    exec(&(docs + &appending(&folder, &file, "#error mine"))).expect(125, &texts);

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, secret) = (
        server.local_addr().unwrap().port(),
        folder.path().join("secret"),
    );
    fs::write(&secret, "").unwrap();
    let probe = format!(
        "$(error seen:$(wildcard {}) reached:$(shell bash -c 'echo >/dev/tcp/127.0.0.1/{port} && echo yes' 2>/dev/null) end)",
        secret.display()
    );
    exec(&appending(&folder, &makefile, &probe)).expect(125, &["seen: reached: end"]);
}

#[test]
fn a_scenario_builds_a_module_of_its_own_and_a_stock_kernel_has_coverage() {
    let module = r#"
        [guest]
        own-modules = ["ask"]
        [files]
        "ask.c" = """
        #include <linux/module.h>
        #include <rdma/ib_verbs.h>
        static int add(struct ib_device *device) { pr_info("asked %s\\n", device->name); return 0; }
        static struct ib_client client = { .name = "ask", .add = add };
        static int __init begin(void) { return ib_register_client(&client); }
        module_init(begin);
        MODULE_DESCRIPTION("a test");
        MODULE_LICENSE("GPL");
        """
    "#;
    let steps = "insmod ask.ko; manasim ctl fault add --on DESTROY_PD --do fail";
    let text = one_step(
        steps,
        &format!("expect.kernel-log = ['asked mana_0']\n{module}"),
    );
    let text = text
        + "\n[[step]]\nname = 'warn'\nrun = 'echo 0000:01:00.0 >/sys/bus/pci/drivers/mana/unbind'";
    let (run, folder) = run_file(&text, &["--coverage"]);
    let texts = [
        "  ok 2 it\n",
        "the frames in mana_ib have no lines: it has no debug information; --rebuild",
        " functions, ",
    ];
    run.expect(1, &texts);
    let lcov = read(folder.path(), "out/coverage.info");
    assert!(
        lcov.contains("FNDA:1,mana_gd_probe\n") && lcov.contains("FNDA:0,mana_start_xmit\n"),
        "{lcov}"
    );
}

#[test]
fn a_module_takes_the_place_of_the_kernels_own() {
    let folder = TempDir::new().unwrap();
    let copy =
        r#"sed 's/Adapter protocol/ADAPTER protocol/' "$(modinfo -n mana)" | head -c -40 >my.ko"#;
    let mut exec = manatest();
    finish(
        exec.current_dir(folder.path())
            .args(["exec", "--share", ".", "--", "bash", "-c", copy]),
    )
    .expect(0, &[]);
    let steps = "dmesg | grep ADAPTER; rmmod mana_ib mana; dmesg -C; modprobe mana_ib; dmesg | grep ADAPTER";
    fs::write(folder.path().join("mine.toml"), one_step(steps, "")).unwrap();
    in_folder(&folder, "run mine.toml --module my.ko")
        .expect(0, &["from a saved guest", "# mana.ko: sha256 "]);
    in_folder(&folder, "run mine.toml --module mine.toml")
        .expect(2, &["not an uncompressed module"]);
    in_folder(&folder, "check").expect(2, &["there is nothing to compare"]);
}

#[test]
#[ignore = "it takes ten minutes"]
fn each_fix_mends_its_defect() {
    let folder = patches();
    let files = fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().file_name());
    let names: Vec<_> = files
        .filter_map(|file| {
            Some(
                file.to_str()?
                    .strip_prefix("fix-")?
                    .strip_suffix(".patch")?
                    .to_owned(),
            )
        })
        // These are hard cases, and not named after a defect.
        .filter(|name| !["other-errno", "by-retry", "hides-leak"].contains(&name.as_str()))
        .collect();
    assert!(names.len() >= 10);
    for name in names {
        let check = in_folder(
            &folder,
            &format!("check --only defects/{name} fix-{name}.patch"),
        );
        let (text, id) = (check.expect(0, &[]).stdout, format!("(defects/{name})"));
        assert!(
            text.lines()
                .any(|it| it.starts_with("fixed: ") && it.ends_with(&id)),
            "{text}"
        );
    }
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn a_sweep_catches_an_error_that_is_ignored() {
    let texts = [
        "\nnew: finding: PD handle never was",
        "sweep/probe/fail-CREATE_PD-1",
    ];
    in_folder(&patches(), "check --first --only probe mutant-04.patch").expect(1, &texts);
}

#[test]
#[ignore = "it takes minutes; .ci/run has it"]
fn the_stages_of_the_ci_templates_give_one_verdict() {
    let folder = patches();
    let stage = |stage: &str| {
        let command =
            format!("{TOP}/packaging/ci/check {stage} --only pci module-does-not-load.patch");
        finish(&mut Example::new(&command).command(&folder))
    };
    stage("plan").expect(0, &["pci"]);
    stage("1/2").expect(0, &[]);
    stage("2/2").expect(0, &[]);
    stage("merge").expect(1, &["\nnew: ", "did not load"]);
    stage("3/2").expect(1, &["expected I/N"]);
}
