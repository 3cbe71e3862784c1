//! The config file, and the rules that all of the project's TOML files share.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use manasim_device::Config;
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};
use toml::{Table, Value};

const CONFIG_VERSION: i64 = 1;
const MAX_FILE_SIZE: u64 = 1 << 20;

/// Reads a config file.
pub fn load_config(path: &Path) -> Result<Config> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    parse(&path.display().to_string(), &bytes)
}

pub fn parse(name: &str, bytes: &[u8]) -> Result<Config> {
    let config: Config = parse_versioned(name, bytes, CONFIG_VERSION)?;
    config.check().map_err(|why| anyhow!("{name}: {why}"))?;
    Ok(config)
}

/// The text of a config file that holds `config`.
pub fn to_config_file(config: &Config) -> Result<String> {
    Ok(format!(
        "version = {CONFIG_VERSION}\n{}",
        toml::to_string(config)?
    ))
}

/// `under` with the settings of `over` that are not the defaults. It has the rules and the requests of both.
pub fn overlay(under: &Config, over: &Config) -> Result<Config> {
    fn lay(under: &mut Table, over: Table, default: &Table) {
        for (key, value) in over {
            let default = default.get(&key);
            match (under.get_mut(&key), value) {
                (_, value) if Some(&value) == default => {}
                (Some(Value::Table(under)), Value::Table(over)) => {
                    lay(
                        under,
                        over,
                        default.and_then(Value::as_table).unwrap_or(&Table::new()),
                    );
                }
                (Some(Value::Array(under)), Value::Array(over)) if key != "macs" => {
                    under.extend(over)
                }
                (_, value) => drop(under.insert(key, value)),
            }
        }
    }
    let mut table = Table::try_from(under)?;
    lay(
        &mut table,
        Table::try_from(over)?,
        &Table::try_from(Config::default())?,
    );
    let config: Config = table
        .try_into()
        .map_err(|error| anyhow!("{}", error.message()))?;
    config.check().map_err(anyhow::Error::msg)?;
    Ok(config)
}

/// Parses a TOML file whose `version` key must be `version`, and which holds a
/// `T` besides. An error begins with `name` and the line.
pub fn parse_versioned<'a, T: Deserialize<'a>>(
    name: &str,
    bytes: &'a [u8],
    version: i64,
) -> Result<T> {
    ensure!(
        bytes.len() as u64 <= MAX_FILE_SIZE,
        "{name} is larger than 1 MiB"
    );
    let at = |offset: usize, message: &str| {
        let line = 1 + bytes
            .iter()
            .take(offset)
            .filter(|&&byte| byte == b'\n')
            .count();
        anyhow!("{name}:{line}: {}", message.trim_end())
    };
    let located = |error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        at(start, &in_plain_words(error.message()))
    };

    let text = str::from_utf8(bytes).map_err(|error| {
        at(
            error.valid_up_to(),
            "this is not UTF-8 text; save the file as UTF-8",
        )
    })?;
    let mut table = DeTable::parse(text).map_err(located)?;
    // The version goes first: a newer file's unknown keys are not the mistake.
    let Some(found) = table.get_mut().remove("version") else {
        return Err(at(
            0,
            &format!("the file must begin with `version = {version}`"),
        ));
    };
    let number = found.get_ref().as_integer();
    if number.and_then(|n| i64::from_str_radix(n.as_str(), n.radix()).ok()) != Some(version) {
        let found_text = &text[found.span()];
        let message = format!("this release reads format version {version}, not {found_text}");
        return Err(at(found.span().start, &message));
    }
    T::deserialize(Deserializer::from(table)).map_err(located)
}

/// serde names the Rust type that it wanted.
fn in_plain_words(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((found, "i64")) => format!("{found}, expected a whole number with no quotes or unit"),
        _ => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, String> {
        super::parse("f", text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_written_file_reads_back() {
        let config = parse("version = 1\nports = 5\nmac = '02-AB-00-00-00-10'").unwrap();
        assert_eq!(config.ports.get(), 5);
        assert!(
            to_config_file(&config)
                .unwrap()
                .contains("02:ab:00:00:00:10")
        );
        assert_eq!(parse(&to_config_file(&config).unwrap()), Ok(config));
    }

    #[test]
    fn an_overlay_keeps_what_only_one_of_them_sets() {
        let config = |text: &str| parse(&format!("version = 1\n{text}")).unwrap();
        let rule = |name| format!("{{ on = '{name}', do = 'drop' }}");
        let (a, b) = (rule("CREATE_PD"), rule("DESTROY_PD"));
        let under = config(&format!(
            "ports = 3\nlimits.mtu = 4000\ncapabilities.phy-stats = false\nfault = [{a}]"
        ));
        let over = config(&format!(
            "ports = 4\ncapabilities.large-pages = false\nfault = [{b}]"
        ));
        let both = format!(
            "ports = 4\nlimits.mtu = 4000\ncapabilities = {{ phy-stats = false, large-pages = false }}\nfault = [{a}, {b}]"
        );
        assert_eq!(overlay(&under, &over).unwrap(), config(&both));
    }

    #[test]
    fn a_file_saved_on_windows_reads() {
        let config = parse("\u{feff}version = 1\r\nports = 0x3\r\n").unwrap();
        assert_eq!(config.ports.get(), 3);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("ports = 1", "f:1: the file must begin with `version = 1`"),
            (
                "\nversion = 2\nnew = 1",
                "f:2: this release reads format version 1, not 2",
            ),
            ("version = 1\n\nprots = 1", "f:3: unknown field `prots`"),
            (
                "version = 1\nports = 0",
                "f:2: the device has 1 to 16 ports, not 0",
            ),
            (
                "version = 1\nmac = '02:00'",
                "f:2: \"02:00\" is not a MAC address",
            ),
            (
                "version = 1\nmac = '01:00:00:00:00:01'",
                "f:2: 01:00:00:00:00:01 is a multicast",
            ),
            ("version = 1\nports = \n", "f:2: "),
            (
                "version = 1\nfault = [{ on = 'X_NEW', do = 'drop' }]",
                "f: \"X_NEW\" is no request",
            ),
            (
                "version = 1\n[limits]\nmtu = 70000",
                "f:3: expected 1500 to 9000, not 70000",
            ),
            (
                "version = 1\nservice.away-ms = '500ms'",
                "f:2: invalid type: string \"500ms\", expected a whole number",
            ),
            (
                "version = 1\nprofile = 'new'",
                "f:2: unknown variant `new`, expected `old` or `current`",
            ),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(expected), "{text:?} gave {error:?}");
        }
    }
}
