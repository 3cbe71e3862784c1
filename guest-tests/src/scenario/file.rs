//! The scenario file format.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::script::{self, Fragment};
use super::{Bug, Needs, Peer, Scenario, Step};

const VERSION: i64 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);
/// Linux passes no longer argument to a program.
const MAX_SCRIPT_SIZE: usize = 128 * 1024 - 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    summary: String,
    /// Shell that every step begins with.
    prelude: Option<Spanned<String>>,
    #[serde(default)]
    device: manasim::Config,
    #[serde(default)]
    guest: Needs,
    peer: Option<Peer>,
    bug: Option<Bug>,
    #[serde(default)]
    alone: bool,
    #[serde(default)]
    tolerate: Vec<manasim::FindingKind>,
    #[serde(default)]
    files: BTreeMap<FileName, String>,
    #[serde(default)]
    step: Vec<StepTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct StepTable {
    name: String,
    run: Spanned<String>,
    #[serde(default)]
    on: Place,
    unplug: Option<u8>,
    plug: Option<u8>,
    #[serde(default)]
    report: bool,
    #[serde(default)]
    may_fail: bool,
    #[serde(default, deserialize_with = "timeout")]
    timeout: Option<Duration>,
    #[serde(default)]
    expect: Expect,
}

/// The guest in which a step runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    #[default]
    Guest,
    Peer,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expect {
    pub status: u8,
    /// Texts that the step must print, in this order.
    pub output: Vec<String>,
    /// Texts that the kernel must log once the step has begun, in this order.
    pub kernel_log: Vec<String>,
    /// The step ends with the guest booting again.
    pub reboot: bool,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct FileName(String);

impl TryFrom<String> for FileName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
        let valid =
            (1..=200).contains(&name.len()) && name.chars().all(plain) && !name.starts_with('.');
        ensure!(
            valid,
            "{name:?} is not a plain file name such as \"client.py\""
        );
        Ok(Self(name))
    }
}

fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let text = match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse_timeout(&text).map(Some).map_err(D::Error::custom)
}

pub fn parse_timeout(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|duration| !duration.is_zero() && *duration <= LONGEST_TIMEOUT);
    duration.with_context(|| {
        format!("{text} is not a time such as \"500ms\" or \"90s\", up to 30 days")
    })
}

pub fn parse(name: &str, source: &str, bytes: &[u8]) -> Result<Scenario> {
    let file: File = manasim::parse_versioned(source, bytes, VERSION)?;
    let text = String::from_utf8_lossy(bytes).into_owned();
    ensure!(
        !file.step.is_empty(),
        "{source}:1: a scenario needs at least one [[step]]"
    );

    let prelude = file
        .prelude
        .as_ref()
        .map(|prelude| Fragment::new(&text, prelude));
    let mut steps = Vec::new();
    for step in file.step {
        let run = Fragment::new(&text, &step.run);
        let line = run.line;
        let script = script::assemble(prelude.iter().chain([&run]));
        if script.len() > MAX_SCRIPT_SIZE || script.contains('\0') {
            bail!("{source}:{line}: a step must be under 128 KiB and have no NUL; use [files]");
        }
        ensure!(
            step.on == Place::Guest || file.peer.is_some(),
            "{source}:{line}: this step is for a [peer], but there is none"
        );
        steps.push(Step {
            on: step.on,
            unplug: step.unplug,
            plug: step.plug,
            name: step.name,
            report: step.report,
            may_fail: step.may_fail,
            script,
            timeout: step.timeout.unwrap_or(DEFAULT_TIMEOUT),
            expect: step.expect,
        });
    }
    let files = file
        .files
        .into_iter()
        .map(|(name, text)| (name.0, text.replace("\r\n", "\n")));
    Ok(Scenario {
        name: name.to_owned(),
        source: source.to_owned(),
        argument: source.to_owned(),
        family: name.to_owned(),
        summary: file.summary,
        device: file.device,
        needs: file.guest,
        peer: file.peer,
        bug: file.bug,
        alone: file.alone,
        tolerate: file.tolerate,
        files: files.collect(),
        steps,
        text,
    })
}

#[cfg(test)]
mod tests {
    use manasim_qemu::Suite;

    use super::*;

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
        let Scenario {
            device,
            needs,
            files,
            steps,
            ..
        } = parse("n", "f", text.as_bytes()).unwrap();
        assert_eq!(device.ports.get(), 3);
        assert_eq!(
            (needs.kernel.to_string(), needs.userspace),
            ("6.12".into(), Suite::Forky)
        );
        assert_eq!(
            (needs.modprobe, &*needs.modules[0], &*needs.programs[0]),
            (false, "veth", "ss")
        );
        assert_eq!(files["a.py"], "pass");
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
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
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
            let error = parse("n", "f", text.as_bytes()).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{text:?} gave {error:?}");
        }
    }
}
