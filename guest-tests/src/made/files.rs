//! Writing, moving and removing files, within what the record of their output folder allows.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::names;
use super::record::{Fact, Record, children, is_file, name_of, replace};

const ADVICE: &str = "move it away, or choose another --out";

/// Those of the output folders that this process has. A path is all that a writer needs to pass.
fn records() -> MutexGuard<'static, Vec<Record>> {
    static RECORDS: Mutex<Vec<Record>> = Mutex::new(Vec::new());
    RECORDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, the functions here keep the record of a folder, and obey it.
pub struct Claim {
    root: PathBuf,
}

impl Claim {
    pub fn new(folder: &Path) -> Result<Self> {
        let root = std::path::absolute(folder)?;
        let record = Record::open(root.clone())?;
        records().push(record);
        Ok(Self { root })
    }

    /// These stay as they are, even if an earlier command has made them.
    pub fn spare(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) {
        if let Some(record) = records().iter_mut().find(|it| it.root == self.root) {
            let inputs = inputs.into_iter();
            (record.inputs).extend(inputs.flat_map(|input| input.as_ref().canonicalize()));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut records = records();
        if let Some(index) = records.iter().position(|it| it.root == self.root) {
            // The next command does the same if this fails.
            let _ = records.swap_remove(index).close();
        }
    }
}

/// Calls `act` with the record that `path` is under and its absolute path. There may be no such record.
fn with_record<T>(
    path: &Path,
    act: impl FnOnce(&mut Record, &Path) -> Result<T>,
) -> Result<Option<T>> {
    let (path, mut records) = (std::path::absolute(path)?, records());
    let is_under = |record: &&mut Record| {
        let rest = path.strip_prefix(&record.root);
        rest.is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir))
    };
    let Some(record) = records.iter_mut().find(is_under) else {
        return Ok(None);
    };
    check_way(record, path.parent().unwrap_or(&path))?;
    act(record, &path).map(Some)
}

/// Fails unless `folder` and those above it are real folders, or are absent.
fn check_way(record: &Record, folder: &Path) -> Result<()> {
    let is_inside = |step: &&Path| step.starts_with(&record.root) && *step != record.root;
    for step in folder.ancestors().take_while(is_inside) {
        ensure!(
            step.symlink_metadata().map_or(true, |it| it.is_dir()),
            "{} is a link or a file, where manatest needs a folder of its own; {ADVICE}",
            step.display()
        );
    }
    Ok(())
}

fn check_free(record: &mut Record, path: &Path) -> Result<()> {
    if path.symlink_metadata().is_err() || record.owns(path) {
        return Ok(());
    }
    let why = if record.is_input(path) {
        "is an input of this command"
    } else {
        "is not as manatest has made it"
    };
    bail!(
        "{} {why}, and would be overwritten; {ADVICE}",
        path.display()
    )
}

fn check_below(record: &mut Record, folder: &Path) -> Result<()> {
    let is_of_search =
        folder.parent() == Some(&record.root) && names::OF_SEARCH.contains(&name_of(folder));
    for path in children(folder) {
        let name = name_of(&path);
        if is_of_search && !names::is_of_search(name) {
            continue;
        }
        if names::is_usual(name) {
            check_free(record, &path)?;
        } else if is_of_search || !path.is_symlink() && path.is_dir() {
            check_way(record, &path)?;
            check_below(record, &path)?;
        }
    }
    Ok(())
}

fn logs_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = children(folder);
    files.retain(|path| names::is_log(name_of(path)));
    files
}

fn has_bytes(path: &Path, bytes: &[u8]) -> bool {
    let has_size = path
        .metadata()
        .is_ok_and(|it| it.len() == bytes.len() as u64);
    has_size && is_file(path) && fs::read(path).is_ok_and(|old| old == bytes)
}

/// Fails if a write to `path` would lose something of the user's.
pub fn check_file(path: &Path) -> Result<()> {
    with_record(path, check_free).map(drop)
}

/// The same for a write of `text`, which loses nothing where that stands already.
pub fn check_text(path: &Path, text: &str) -> Result<()> {
    if has_bytes(path, text.as_bytes()) {
        return Ok(());
    }
    check_file(path)
}

/// The same for the logs of a guest in `folder`.
pub fn check_logs(folder: &Path) -> Result<()> {
    with_record(folder, |record, folder| check_way(record, folder))?;
    logs_in(folder).iter().try_for_each(|log| check_file(log))
}

/// The same for runs, results and numbered findings anywhere under `folder`.
pub fn check_folder(folder: &Path) -> Result<()> {
    let check = |record: &mut Record, folder: &Path| {
        check_way(record, folder)?;
        check_below(record, folder)
    };
    with_record(folder, check).map(drop)
}

fn make_folder(record: &mut Record, folder: &Path) -> Result<()> {
    check_way(record, folder)?;
    for new in folder.ancestors().take_while(|it| !it.exists()) {
        record.note(new, Fact::Folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}

pub fn create_folder(folder: &Path) -> Result<()> {
    with_record(folder, make_folder)
        .and_then(|_| Ok(fs::create_dir_all(folder)?))
        .with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// A reader finds the old file or the new one, even if the writer is killed.
pub fn write_file(path: &Path, contents: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    let bytes = contents.as_ref();
    let recorded = |record: &mut Record, path: &Path| {
        if has_bytes(path, bytes) && !record.owns(path) {
            return Ok(());
        }
        check_free(record, path)?;
        let fact = Fact::of(bytes)?;
        record.note(path, fact.clone())?;
        replace(path, bytes)?;
        record.keep_only(path, Some(fact));
        Ok(())
    };
    let write = || match with_record(path, recorded)? {
        Some(()) => anyhow::Ok(()),
        None => Ok(replace(&std::path::absolute(path)?, bytes).map(drop)?),
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes `folder` ready for the logs of a new guest, and removes those of an earlier one.
pub fn begin_logs(folder: &Path) -> Result<()> {
    check_logs(folder)?;
    create_folder(folder)?;
    logs_in(folder).iter().for_each(|log| remove(log));
    with_record(
        folder,
        |record, folder| Ok(record.note(folder, Fact::Logs)?),
    )
    .map(drop)
}

/// Removes each file of ours at or under `path`, and the folders of ours that this has emptied.
fn take_away(record: &mut Record, path: &Path) -> Result<()> {
    if record.owns(path) {
        record.save()?;
        fs::remove_file(path)?;
        record.keep_only(path, None);
    } else if !path.is_symlink() || path == record.root {
        for child in children(path) {
            take_away(record, &child)?;
        }
        if record.has(path, &Fact::Folder) && fs::remove_dir(path).is_ok() {
            record.keep_only(path, None);
        }
    }
    Ok(())
}

/// Removes what is ours of a file or a folder, as far as it can. It follows no link.
pub fn remove(path: &Path) {
    let _ = with_record(path, take_away);
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn users(path: &Path, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn ours(path: &Path) {
        create_folder(path.parent().unwrap()).unwrap();
        write_file(path, "ours").unwrap();
    }

    fn left<const N: usize>(out: &TempDir, names: [&str; N]) -> [bool; N] {
        names.map(|name| out.path().join(name).exists())
    }

    /// Ends a claim as a kill would.
    fn kill(claim: Claim) {
        records().retain(|record| record.root != claim.root);
    }

    #[test]
    fn what_is_added_edited_or_read_stays_and_the_rest_goes() {
        let out = TempDir::new().unwrap();
        let at = |name: &str| out.path().join(name);
        let names = [
            "f/1/scenario.toml",
            "f/2.toml",
            "f/3.toml",
            "f/4.toml",
            "f/1",
        ];
        let claim = Claim::new(out.path()).unwrap();
        names[..3].iter().for_each(|name| ours(&at(name)));
        drop(claim);
        users(&at("f/2.toml"), "mine");
        users(&at("f/4.toml"), "ours");
        let claim = Claim::new(out.path()).unwrap();
        claim.spare([at("f/1/../3.toml")]);
        assert!(check_folder(&at("f")).is_err());
        for name in &names[1..4] {
            assert!(write_file(&at(name), "new").is_err());
        }
        write_file(&at("f/4.toml"), "ours").unwrap();
        remove(&at("f"));
        assert_eq!(left(&out, names), [false, true, true, true, false]);
    }

    #[test]
    fn a_kill_loses_track_of_nothing() {
        let out = TempDir::new().unwrap();
        let at = |name: &str| out.path().join(name);
        let claim = Claim::new(out.path()).unwrap();
        for folder in ["g/a", "g/b"] {
            begin_logs(&at(folder)).unwrap();
            fs::write(at(folder).join("device1.log"), "half").unwrap();
        }
        ours(&at("g/a/scenario.toml"));
        kill(claim);
        users(&at("g/b/notes.txt"), "mine");
        let _claim = Claim::new(out.path()).unwrap();
        check_folder(&at("g")).unwrap();
        remove(&at("g"));
        let names = ["g/a", "g/b/device1.log", "g/b/notes.txt"];
        assert_eq!(left(&out, names), [false, false, true]);
    }

    #[test]
    fn a_log_that_is_changed_after_its_command_is_the_users() {
        let out = TempDir::new().unwrap();
        let (claim, log) = (
            Claim::new(out.path()).unwrap(),
            out.path().join("kernel.log"),
        );
        begin_logs(out.path()).unwrap();
        fs::write(&log, "ours").unwrap();
        drop(claim);
        fs::write(&log, "with my notes").unwrap();
        let _claim = Claim::new(out.path()).unwrap();
        assert!(begin_logs(out.path()).is_err() && log.exists());
    }

    #[test]
    fn no_link_is_followed() {
        let (out, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let at = |name: &str| out.path().join(name);
        let _claim = Claim::new(out.path()).unwrap();
        ours(&at("f/1.toml"));
        let moved = elsewhere.path().join("f");
        fs::rename(at("f"), &moved).unwrap();
        symlink(&moved, at("f")).unwrap();
        symlink(moved.join("absent"), at("console.log")).unwrap();
        ["f", "f/1.toml", "console.log"]
            .iter()
            .for_each(|name| remove(&at(name)));
        assert!(write_file(&at("f/1.toml"), "new").is_err());
        assert!(check_folder(&at("f")).is_err() && begin_logs(&at("f/run")).is_err());
        assert!(begin_logs(out.path()).is_err());
        assert_eq!(children(&moved), [moved.join("1.toml")]);
        assert_eq!(fs::read(at("f/1.toml")).unwrap(), b"ours");
    }

    #[test]
    fn a_folder_with_no_record_is_known_by_its_own_files() {
        let out = TempDir::new().unwrap();
        let files = [
            ("findings/1.toml", "# Found by a sweep: it", false),
            ("findings/1/versions.txt", "# manatest\n0.1.0", false),
            ("findings/1/device.toml", "version = 1", false),
            ("findings/1/console.log", "Linux", false),
            ("findings/1/scenario.toml", "version = 1", false),
            ("findings/1/notes.txt", "mine", true),
            ("findings/2.toml", "mine", true),
            ("findings/copy.toml", "# Found by a sweep: it", true),
            ("findings/mine/console.log", "Linux", true),
            ("findings/mine/results.json", "{}", true),
        ];
        for (name, text, _) in files {
            users(&out.path().join(name), text);
        }
        let _claim = Claim::new(out.path()).unwrap();
        remove(&out.path().join("findings"));
        assert_eq!(left(&out, files.map(|it| it.0)), files.map(|it| it.2));
    }
}
