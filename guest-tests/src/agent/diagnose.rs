//! What a living guest can tell after a step has gone wrong.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use super::files::{numbered, stat, text_of};
use super::shell;
use crate::channel::{DiagnosisPart, FromGuest, Sender, WORK_FOLDER};
use crate::evidence::Task;

const MAX_TASKS: usize = 32;
const MAX_PROCESSES: usize = 200;
const MAX_FILES: usize = 16;
const FILE_TAIL_SIZE: u64 = 8 << 10;
const MAX_COMMAND_CHARS: usize = 200;
/// The parent of the kernel's threads.
const KTHREADD: &str = "2";

/// The parts that cannot block go first: reading a command line needs its process's locks.
pub fn diagnose(job: u32, boot: SystemTime, host: &Sender) -> Result<()> {
    let send = |part| host.send(&FromGuest::Diagnosis(part));
    send(DiagnosisPart::Running(shell::running(&shell::folder_of(
        job,
    ))))?;
    send(DiagnosisPart::Blocked(blocked()))?;
    send(DiagnosisPart::Files(files(boot)))?;
    send(DiagnosisPart::Processes(processes()))
}

fn blocked() -> Vec<Task> {
    let tasks = numbered("/proc".as_ref()).flat_map(|(_, process)| numbered(&process.join("task")));
    let task = |(id, path): (u32, PathBuf)| {
        let [name, _, _] = stat(&path).filter(|[_, state, _]| state == "D")?;
        let stack = text_of(path.join("stack"));
        let frames = stack
            .lines()
            .map(|line| line.trim_start_matches("[<0>] ").to_owned());
        Some(Task {
            id,
            name,
            frames: frames.collect(),
        })
    };
    tasks.filter_map(task).take(MAX_TASKS).collect()
}

fn processes() -> Vec<String> {
    let line = |(id, path): (u32, PathBuf)| {
        let [name, state, parent] =
            stat(&path).filter(|[_, state, parent]| parent != KTHREADD || state == "R")?;
        let command = text_of(path.join("cmdline")).replace(['\0', '\n'], " ");
        let command: String = command.chars().take(MAX_COMMAND_CHARS).collect();
        let waits_in = text_of(path.join("wchan"));
        Some(format!(
            "{id:>6} {parent:>6} {state} {waits_in:<24} [{name}] {command}"
        ))
    };
    numbered("/proc".as_ref())
        .filter_map(line)
        .take(MAX_PROCESSES)
        .collect()
}

/// The ends of the text files that were written since `boot`, the newest first.
fn files(boot: SystemTime) -> Vec<(String, Vec<String>)> {
    let entries = fs::read_dir(WORK_FOLDER).into_iter().flatten().flatten();
    let mut written: Vec<_> = entries
        .filter_map(|entry| {
            let file = entry
                .metadata()
                .ok()
                .filter(|file| file.is_file() && file.len() > 0)?;
            Some((
                Reverse(file.modified().ok().filter(|time| *time > boot)?),
                entry.path(),
                file.len(),
            ))
        })
        .collect();
    written.sort();
    let tail = |(_, path, size): (_, PathBuf, u64)| {
        let (mut file, mut bytes) = (File::open(&path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(size.saturating_sub(FILE_TAIL_SIZE)))
            .ok()?;
        file.take(FILE_TAIL_SIZE).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))?;
        let lines = text
            .lines()
            .map(|line| line.chars().take(MAX_COMMAND_CHARS).collect());
        Some((
            path.file_name()?.to_string_lossy().into_owned(),
            lines.collect(),
        ))
    };
    written
        .into_iter()
        .filter_map(tail)
        .take(MAX_FILES)
        .collect()
}
