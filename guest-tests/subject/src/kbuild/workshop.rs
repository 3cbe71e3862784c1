//! A source and its objects, which stay from one build to the next.
//!
//! A repository of our own keeps the source, so only the files that differ get a new time.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::apply::CoreEdit;
use super::sandbox::{MAX_OUTPUT_LINES, Sandbox};
use crate::cache::lock_file;
use crate::cache::shelf::Shelf;
use crate::checkout::Tree;
use crate::failure::Refused;
use crate::owned::Process;
use crate::progress::{Progress, say};
use crate::recency::{Held, hold};
use crate::tool::Tool;

/// On each shelf. That of a kernel takes about 2.5 GB.
const KEPT_WORKSHOPS: usize = 4;
const DEADLINE: Duration = Duration::from_secs(3 * 3600);
/// About how many files a first build makes, and how long a core takes for them all.
const STEPS: u64 = 3000;
const CORE_MINUTES: usize = 16;
const IMPORTED: &str = "refs/tags/source";

/// KASAN and UBSAN slow whatever they watch. The drivers get both when they are built apart.
/// Of the rest, KASAN watches the code that is handed their objects.
pub const MAKE: &str = r#"
jobs=$1 name=$2 config=$3 source=/usr/src/linux
export KBUILD_BUILD_TIMESTAMP=@0 KBUILD_BUILD_USER=manatest KBUILD_BUILD_HOST=manatest KBUILD_BUILD_VERSION=1
watched='drivers/infiniband/% kernel/locking/% kernel/workqueue.o kernel/time/timer.o'
kbuild() {
    make --no-print-directory -C $source O=/build -j "$jobs" CROSS_COMPILE=x86_64-linux-gnu- LOCALVERSION="+$name" \
        UBSAN_SANITIZE=n KASAN_SANITIZE="\$(if \$(filter $watched,\$@),y,n)" "$@"
}
kbuild -s tinyconfig >/dev/null
printf %s "$config" >>.config
kbuild -s olddefconfig >/tmp/said 2>&1 || { cat /tmp/said; exit 1; }
kbuild bzImage modules
release=$(cat include/config/kernel.release)
kbuild -s modules_install INSTALL_MOD_PATH=/out DEPMOD=true
rm -f /out/lib/modules/*/build /out/lib/modules/*/source
kbuild -s run-command KBUILD_RUN_COMMAND="CC=gcc $source/scripts/package/install-extmod-build /out/root/usr/src/linux-headers-$release"
cp .config /out/root/usr/src/linux-headers-"$release"/
mkdir /out/root/usr/lib
cp .config /out/config
cp arch/x86/boot/bzImage /out/vmlinuz
x86_64-linux-gnu-objcopy --strip-all vmlinux /out/vmlinux
find . -name '.*.cmd' -exec cat {} + | tr ' ' '\n' | sed -n "s|^$source/||p" | awk '!seen[$0]++' >/out/files
"#;

/// The toolchain's, with none of the user's settings.
pub struct Git(Tool);

impl Git {
    pub fn of(sandbox: &Sandbox) -> Result<Self> {
        sandbox.toolchain.tool("usr/bin/git").map(Self)
    }

    fn command(&self, repository: &Path) -> Command {
        let mut git = self.0.command();
        git.env_clear().env("GIT_CONFIG_NOSYSTEM", "1");
        git.env("GIT_DIR", repository);
        git
    }

    fn create(&self, repository: &Path) -> Result<()> {
        Process::output(
            self.command(repository)
                .args(["init", "--quiet", "--bare", "--template="]),
        )
        .map(drop)
    }

    /// Replaces the files in `folder` by a repository that has them.
    pub fn import(&self, folder: &Path) -> Result<()> {
        let repository = folder.with_file_name("git");
        self.create(&repository)?;
        let git = |words: &[&str]| {
            let mut git = self.command(&repository);
            git.current_dir(folder).env("GIT_WORK_TREE", folder);
            // They then go straight into one pack.
            git.args(["-c", "core.bigFileThreshold=1", "-c", "pack.compression=1"]);
            Process::output(git.args(words))
        };
        git(&["add", "--all", "--force"])?;
        git(&["update-ref", IMPORTED, git(&["write-tree"])?.trim()])?;
        fs::remove_dir_all(folder)?;
        Ok(fs::rename(repository, folder)?)
    }

    pub fn imported(&self, repository: &Path) -> Result<Tree> {
        let name = Process::output(self.command(repository).args(["rev-parse", IMPORTED]))?;
        Ok(Tree {
            objects: repository.join("objects"),
            name: name.trim().to_owned(),
        })
    }
}

pub struct Workshop {
    folder: PathBuf,
    _held: Held,
    _lock: File,
}

impl Workshop {
    /// One process has it at a time.
    pub fn enter(cache: &Path, kind: Shelf, name: &str) -> Result<Self> {
        let shelf = cache.join(kind.name());
        let folder = shelf.join(name);
        fs::create_dir_all(&folder)?;
        let held = hold(&folder)?;
        kind.trim(&shelf, KEPT_WORKSHOPS);
        let lock = lock_file(&folder.join("lock"), DEADLINE, || {
            say("waiting for another manatest that is building the like");
        })?;
        Ok(Self {
            folder,
            _held: held,
            _lock: lock,
        })
    }

    /// Makes its source that of `tree` with the `edits`. `base` names the tree.
    pub fn lay_out(&self, git: &Git, tree: &Tree, base: &str, edits: &[CoreEdit]) -> Result<()> {
        let [repository, source] = ["git", "source"].map(|part| self.folder.join(part));
        git.create(&repository)?;
        fs::create_dir_all(&source)?;
        let (alternates, patch) = (
            repository.join("objects/info/alternates"),
            repository.join("patch"),
        );
        fs::write(alternates, tree.objects.as_os_str().as_encoded_bytes())?;
        let run = |index: &str, words: &[&str]| {
            // Only a git that was killed has left it.
            let _ = fs::remove_file(repository.join(format!("{index}.lock")));
            let mut git = git.command(&repository);
            git.current_dir(&source).env("GIT_WORK_TREE", &source);
            Process::output(
                git.env("GIT_INDEX_FILE", repository.join(index))
                    .args(words),
            )
        };
        run("draft", &["read-tree", &tree.name])?;
        for edit in edits {
            fs::write(&patch, &edit.diff)?;
            let mut words = vec!["apply", "--cached", "--whitespace=nowarn", "../git/patch"];
            words.extend(edit.options.iter().map(String::as_str));
            run("draft", &words)
                .with_context(|| format!("{} does not apply to {base}", edit.patch))?;
        }
        let patched = run("draft", &["write-tree"])?;
        run("index", &["read-tree", "--reset", "-u", patched.trim()])?;
        // A file that is not compiled again would not warn again.
        for file in edits
            .iter()
            .flat_map(|edit| &edit.files)
            .map(|file| source.join(file))
        {
            if file.extension().is_some_and(|end| end == "c")
                && file.canonicalize().is_ok_and(|it| it == file)
            {
                File::open(file)?.set_modified(std::time::SystemTime::now())?;
            }
        }
        Ok(())
    }

    /// Fills `out`, and returns what the compiler has said. `name` ends the kernel's release.
    pub fn make(
        &self,
        sandbox: &Sandbox,
        [what, name, config]: [&str; 3],
        out: &Path,
    ) -> Result<String> {
        let (objects, jobs) = (
            self.folder.join("objects"),
            std::thread::available_parallelism()?.get(),
        );
        let is_first = !objects.join("vmlinux").exists();
        say(&if is_first {
            let minutes = CORE_MINUTES.div_ceil(jobs) + 1;
            format!(
                "building {what}, which takes about {minutes} min on {jobs} cores; later builds compile only what differs"
            )
        } else {
            format!("building {what}, as far as it differs from the last build")
        });
        let mut command = self.command(sandbox, "/usr/src/linux", out)?;
        let script = format!("exec 2>&1; {MAKE}");
        command.args(["sh", "-ec", &script, "sh", &jobs.to_string(), name, config]);
        let mut steps = 0;
        Self::follow(&mut command, "/usr/src/linux/", |line| {
            steps += u64::from(is_step(line));
            is_step(line).then_some((100 * steps / STEPS).min(99))
        })
    }

    pub fn source(&self) -> PathBuf {
        self.folder.join("source")
    }

    /// A sandbox that works among its objects, and has its source at `place` and `out` at `/out`.
    pub fn command(&self, sandbox: &Sandbox, place: &str, out: &Path) -> Result<Command> {
        let objects = self.folder.join("objects");
        fs::create_dir_all(&objects)?;
        let mut command = sandbox.command(&objects)?;
        command.arg("--ro-bind").arg(self.source()).arg(place);
        command.arg("--bind").arg(out).arg("/out");
        Ok(command)
    }

    /// Returns what a build says, without `prefix` in its paths and without the lines that tell a `percent`.
    pub fn follow(
        command: &mut Command,
        prefix: &str,
        mut percent: impl FnMut(&str) -> Option<u64> + Send,
    ) -> Result<String> {
        let (mut progress, mut said) = (Progress::new("compiling"), Vec::new());
        let made = Process::run(command, DEADLINE, |line| {
            if let Some(percent) = percent(line) {
                progress.set_percent(percent);
            } else {
                said.push(line.replace(prefix, ""));
                // An error comes last.
                said.drain(..said.len().saturating_sub(MAX_OUTPUT_LINES));
            }
        });
        match made {
            Ok(()) => Ok(said.join("\n")),
            Err(error) if said.is_empty() => Err(error),
            Err(_) => bail!(Refused(said.join("\n"))),
        }
    }
}

/// Such as `  CC      init/main.o`.
fn is_step(line: &str) -> bool {
    let tag = line
        .strip_prefix("  ")
        .and_then(|rest| rest.split(' ').next());
    tag.is_some_and(|tag| {
        tag.starts_with(|c: char| c.is_ascii_uppercase()) && tag == tag.to_ascii_uppercase()
    })
}
