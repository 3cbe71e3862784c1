//! A scenario with its file: the one reader and the one writer.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use toml::{Table, Value};

use super::content::{Content, Place};
use super::script;

const VERSION: i64 = 1;
/// Linux passes no longer argument to a program.
const MAX_SCRIPT_SIZE: usize = 128 * 1024 - 1;
/// Just over what the parser takes, so that it can say so.
const READ_LIMIT: u64 = 2 << 20;

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    /// What error messages call the file.
    pub source: String,
    /// What selects it on a command line.
    pub argument: String,
    /// What signatures call it: its name, or that of the workload it was made from.
    pub family: String,
    pub text: String,
    pub content: Content,
}

impl Scenario {
    pub fn parse(name: &str, source: &str, bytes: &[u8]) -> Result<Self> {
        let mut content: Content = manasim::parse_versioned(source, bytes, VERSION)?;
        let text = String::from_utf8_lossy(bytes).into_owned();
        ensure!(
            !content.steps.is_empty(),
            "{source}:1: a scenario needs at least one [[step]]"
        );
        let steps = content.steps.iter_mut().map(|step| &mut step.run);
        steps
            .chain(&mut content.prelude)
            .for_each(|shell| shell.find_line_in(&text));
        for text in content.files.values_mut() {
            *text = text.replace("\r\n", "\n");
        }
        for name in &content.guest.own_modules {
            let file = format!("{}.c", name.0);
            ensure!(
                content.files.keys().any(|name| name.0 == file),
                "{source}: guest.own-modules needs {file:?} under [files]"
            );
        }
        for step in &content.steps {
            let (line, script) = (step.run.line, script::assemble(&content, step));
            ensure!(
                script.len() <= MAX_SCRIPT_SIZE && !script.contains('\0'),
                "{source}:{line}: a step must be under 128 KiB and have no NUL; use [files]"
            );
            ensure!(
                step.on == Place::Guest || content.peer.is_some(),
                "{source}:{line}: this step is for a [peer], but there is none"
            );
            ensure!(
                !step
                    .expect
                    .kernel_log
                    .iter()
                    .any(|text| text.contains('\n')),
                "{source}:{line}: an expected text of the kernel log must be within one line"
            );
        }
        Ok(Self {
            name: name.to_owned(),
            source: source.to_owned(),
            argument: source.to_owned(),
            family: name.to_owned(),
            text,
            content,
        })
    }

    /// A scenario of the same family, whose text is to be kept at `path`. It is read back
    /// from that text, so it runs as the file would. `comment` is a line to put on top.
    pub fn derive(
        &self,
        name: &str,
        path: &Path,
        comment: &str,
        content: &Content,
    ) -> Result<Self> {
        let mut table = Table::from_iter([("version".into(), VERSION.into())]);
        table.extend(Table::try_from(content)?);
        let usual = Table::try_from(Content::default())?;
        for key in ["device", "guest"] {
            if let Some(Value::Table(settings)) = table.get_mut(key) {
                settings.retain(|name, value| usual[key].get(name) != Some(value));
            }
        }
        table.retain(|_, value| value.as_table().is_none_or(|inner| !inner.is_empty()));
        let comment: String = comment.lines().map(|line| format!("# {line}\n")).collect();
        let text = comment + &toml::to_string(&table)?;
        Ok(Self {
            family: self.family.clone(),
            argument: path.display().to_string(),
            ..Self::parse(name, "scenario.toml", text.as_bytes())?
        })
    }
}

pub fn read_small(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(READ_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use manasim_qemu::Suite;

    use super::*;
    use crate::scenario::content::Step;

    const STEP: &str = "[[step]]\nname = 'a'\nrun = 'true'\n";

    #[test]
    fn every_key_is_read() {
        let text = r#"version = 1
            summary = "all of it"
            device.ports = 3
            guest = { kernel = "6.12", userspace = "Forky", modprobe = false, modules = ["veth"], programs = ["ss"] }
            files."a.py" = "pass"
            [[step]]
            name = "one"
            run = "exit 3"
            timeout = "500ms"
            expect = { status = 3, output = ["x"], kernel-log = ["y"], reboot = true }
        "#;
        let Content {
            device,
            guest: needs,
            files,
            steps,
            ..
        } = Scenario::parse("n", "f", text.as_bytes()).unwrap().content;
        assert_eq!(device.ports.get(), 3);
        assert_eq!(
            (needs.kernel.to_string(), needs.userspace),
            ("6.12".into(), Suite::Forky)
        );
        assert_eq!(
            (needs.modprobe, &*needs.modules[0], &*needs.programs[0]),
            (false, "veth", "ss")
        );
        assert_eq!(Vec::from_iter(files.values()), ["pass"]);
        let Step {
            timeout, expect, ..
        } = &steps[0];
        assert_eq!(*timeout, Duration::from_millis(500));
        assert_eq!(
            (
                expect.status,
                &*expect.output[0],
                &*expect.kernel_log[0],
                expect.reboot
            ),
            (3, "x", "y", true)
        );
    }

    #[test]
    fn cpus_are_a_count_or_a_topology() {
        for (cpus, expected) in [
            ("3", [1, 3, 1]),
            ("{ sockets = 2, threads = 4 }", [2, 1, 4]),
        ] {
            let text = format!("version = 1\nguest = {{ cpus = {cpus}, memory = '1G' }}\n{STEP}");
            let scenario = Scenario::parse("n", "f", text.as_bytes()).unwrap();
            let needs = scenario.content.guest;
            let cpus = needs.cpus.unwrap().0;
            assert_eq!([cpus.sockets, cpus.cores, cpus.threads], expected);
            assert_eq!(needs.memory.unwrap().0.mib(), 1024);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            (
                format!("version = 1\nguest.cpus = 0\n{STEP}"),
                "f:2: expected a number of CPUs",
            ),
            (
                format!("version = 1\nguest.cpus = {{ cores = 200, threads = 200 }}\n{STEP}"),
                "f:2: a scenario can ask for 64 CPUs, not 40000",
            ),
            (
                format!("version = 1\nguest.memory = '1T'\n{STEP}"),
                "f:2: a scenario can ask for 256M to 16G",
            ),
            (
                "version = 1\n".into(),
                "f:1: a scenario needs at least one [[step]]",
            ),
            (
                format!("version = 7\n{STEP}"),
                "f:1: this release reads format version 1, not 7",
            ),
            (
                format!("version = 1\n{STEP}on = 'peer'"),
                "f:4: this step is for a [peer]",
            ),
            (
                format!("version = 1\nguest.packages = ['-oX=y']\n{STEP}"),
                "f:2: \"-oX=y\" is not the name of",
            ),
            (
                format!("version = 1\nlibrary = 2\n{STEP}"),
                "f:2: this release has version 1 of the library, not 2",
            ),
            (
                format!("version = 1\nno-audit = ' '\n{STEP}"),
                "f:2: say why",
            ),
            (
                format!("version = 1\n{STEP}expect.kernel-log = [\"a\\nb\"]"),
                "f:4: an expected text of the kernel log",
            ),
            (
                format!("version = 1\n{STEP}timeout = 30"),
                "f:5: 30 is not a time",
            ),
            (
                format!("version = 1\n{STEP}expect.log = []"),
                "f:5: unknown field `log`",
            ),
            (
                format!("version = 1\n{STEP}[[step]]\nname = 'b'"),
                "f:5: missing field `run`",
            ),
            (
                format!("version = 1\n[device]\nports = 99\n{STEP}"),
                "f:3: the device has 1 to 16",
            ),
            (
                format!("version = 1\n[guest]\nkernel = '/boot/x'\n{STEP}"),
                "f:3: \"/boot/x\" is not a version",
            ),
            (
                format!("version = 1\n[files]\n'../x' = ''\n{STEP}"),
                "f:3: \"../x\" is not a plain file name",
            ),
        ] {
            let error = Scenario::parse("n", "f", text.as_bytes())
                .err()
                .unwrap()
                .to_string();
            assert!(error.starts_with(expected), "{text:?} gave {error:?}");
        }
    }
}
