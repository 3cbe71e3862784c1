//! A fetched compiler, and a sandbox to use it in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::arch::Arch;
use crate::cache::Locked;
use crate::debian::{Search, TRIXIE, Unpacked};
use crate::depot::{Depot, find_program};
use crate::failure::Refused;
use crate::kernel::TOP_IN_SANDBOX;
use crate::owned::Process;
use crate::progress::say;
use crate::tool::Tool;
use crate::userspace::Suite;

/// Changes with the way that the entries are made.
const RECIPE: u32 = 1;
const FOR_MODULES: [&str; 6] = [
    "?essential",
    "bubblewrap",
    "gcc",
    "make",
    "mawk",
    "?name(^libelf1)",
];
const FOR_KERNELS: [&str; 5] = ["bc", "bison", "flex", "libc6-dev", "libelf-dev"];
const FOR_USER_SPACE: [&str; 11] = [
    "cmake",
    "libc6-dev",
    "libibverbs-dev",
    "libnl-route-3-dev",
    "libnuma-dev",
    "meson",
    "ninja-build",
    "patch",
    "pkgconf",
    "python3-pyelftools",
    "xz-utils",
];
const CROSS_COMPILER: &str = "gcc-aarch64-linux-gnu";
const BUBBLEWRAP_ENTRY: &str = "toolchain-bubblewrap.1";
const NO_SANDBOX: &str = "\
a build must be kept from your files and the network, and this host allows no such sandbox.
Allow user namespaces, or install bubblewrap. Ubuntu 24.04 also needs its AppArmor profile:
  sudo apt install bubblewrap apparmor-profiles
  sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
The tryout has failed";
const DEADLINE: Duration = Duration::from_secs(1800);
pub const MAX_OUTPUT_LINES: usize = 200;

#[derive(Clone, Copy)]
pub enum Toolchain {
    /// Debian builds each kernel with its suite's default compiler.
    Modules(&'static str, Arch),
    Kernels,
    /// For DPDK and rdma-core, with the libraries of a guest of that suite.
    UserSpace(Suite),
}

impl Toolchain {
    fn entry(self) -> String {
        match self {
            Self::Modules(suite, arch) => format!("toolchain-{suite}{}.{RECIPE}", arch.suffix()),
            Self::Kernels => format!("toolchain-kernels.{RECIPE}"),
            Self::UserSpace(suite) => format!("toolchain-user-space-{suite}.{RECIPE}"),
        }
    }
}

pub struct Sandbox {
    pub toolchain: Unpacked,
    /// A root with a kernel's headers under `usr`.
    pub headers: Option<PathBuf>,
    bubblewrap: Tool,
}

impl Depot {
    pub(crate) fn sandbox(&self, toolchain: Toolchain) -> Result<Sandbox> {
        let (purpose, suite, more) = match toolchain {
            Toolchain::Modules(suite, arch) => (
                "modules",
                suite,
                Vec::from_iter((arch == Arch::Arm64).then_some(CROSS_COMPILER)),
            ),
            Toolchain::Kernels => ("kernels", TRIXIE, FOR_KERNELS.into()),
            Toolchain::UserSpace(suite) => {
                ("DPDK and rdma-core", suite.name(), FOR_USER_SPACE.into())
            }
        };
        let (name, bubblewrap) = (toolchain.entry(), self.working_bubblewrap(toolchain)?);
        let entry = (self.cache).get(&name, |cache| {
            say(&format!(
                "fetching the compiler of Debian {suite}, for {purpose}"
            ));
            self.fetch_toolchain(cache, &name, suite, &more)
        });
        Ok(Sandbox {
            toolchain: Unpacked::at(&entry.context("cannot fetch a compiler")?),
            headers: None,
            bubblewrap,
        })
    }

    /// It fetches nothing of the toolchain, which is 300 MB.
    pub(super) fn working_bubblewrap(&self, toolchain: Toolchain) -> Result<Tool> {
        let bubblewrap = self.bubblewrap(&toolchain.entry())?;
        try_sandbox(&bubblewrap).context(NO_SANDBOX)?;
        Ok(bubblewrap)
    }

    /// Some hosts let only their own make a user namespace.
    fn bubblewrap(&self, toolchain: &str) -> Result<Tool> {
        if let Some(program) = find_program("bwrap", &[]) {
            return Tool::installed(&program, &["--help"], "--unshare-all");
        }
        let fetch = || {
            self.cache.get(BUBBLEWRAP_ENTRY, |cache| {
                say("fetching bubblewrap, to see whether this host allows a sandbox");
                self.fetch_tools(cache, BUBBLEWRAP_ENTRY, TRIXIE, &["bubblewrap"])
            })
        };
        let entry = self.cache.find(toolchain).map_or_else(fetch, Ok);
        Unpacked::at(&entry.context("cannot fetch bubblewrap")?).tool("usr/bin/bwrap")
    }

    fn fetch_toolchain(
        &self,
        cache: &Locked,
        name: &str,
        suite: &'static str,
        more: &[&str],
    ) -> Result<()> {
        let suites = [suite];
        let search = Search {
            depot: self,
            cache,
            suites: vec![&suites],
            arch: Arch::HOST,
            seen: None,
        };
        let apt = search.package("gcc")?;
        apt.download_with_dependencies(suite, &[&FOR_MODULES, more].concat())?;
        // `git apply` needs nothing of Perl or curl.
        apt.download_alone(&["git"])?;
        cache.create(name, |entry| {
            let root = apt.unpack(entry)?.root();
            Ok(symlink("mawk", root.join("usr/bin/awk"))?)
        })
    }
}

/// An empty sandbox.
fn confine(bubblewrap: &Tool) -> Command {
    let mut command = bubblewrap.command();
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("LC_ALL", "C");
    command.args([
        "--unshare-all",
        "--cap-drop",
        "ALL",
        "--die-with-parent",
        "--new-session",
    ]);
    command
}

fn try_sandbox(bubblewrap: &Tool) -> Result<()> {
    let mut command = confine(bubblewrap);
    command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]);
    Process::output(command.args(["/bin/sh", "-c", ":"])).map(drop)
}

impl Sandbox {
    /// It sees the toolchain, the headers and `folder`, and has no network.
    pub fn command(&self, folder: &Path) -> Result<Command> {
        let (mut command, toolchain) = (confine(&self.bubblewrap), self.toolchain.root());
        let tools = ["", "usr", "usr/lib"].map(|folder| (&toolchain, folder));
        // The headers name their own places, so they are laid among the toolchain's files.
        let headers = self.headers.iter();
        let headers = headers.flat_map(|root| [(root, "usr/lib"), (root, "usr/src")]);
        for (root, folder) in tools.into_iter().chain(headers) {
            for entry in fs::read_dir(root.join(folder))? {
                let path = entry?.path();
                let place = Path::new("/").join(path.strip_prefix(root)?);
                if ["/usr", "/usr/lib", "/usr/src"]
                    .map(Path::new)
                    .contains(&&*place)
                {
                    continue;
                }
                match path.read_link() {
                    Ok(target) => command.arg("--symlink").arg(target),
                    Err(_) => command.arg("--ro-bind").arg(path),
                }
                .arg(place);
            }
        }
        command.args([
            "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind",
        ]);
        command
            .arg(folder)
            .args([TOP_IN_SANDBOX, "--chdir", TOP_IN_SANDBOX]);
        Ok(command)
    }

    /// Runs a shell script in `folder`, and returns what it prints. If it fails, that is the error.
    pub fn run(&self, folder: &Path, script: &str, words: &[&str]) -> Result<String> {
        const BEGUN: &str = "begun";
        let mut command = self.command(folder)?;
        command.args([
            "sh",
            "-ec",
            &format!("echo {BEGUN}; exec 2>&1; {script}"),
            "sh",
        ]);
        let mut lines = Vec::new();
        let ran = Process::run(command.args(words), DEADLINE, |line| {
            lines.extend((lines.len() <= MAX_OUTPUT_LINES).then(|| line.to_owned()))
        });
        match (ran, lines.split_first()) {
            (Ok(()), _) => Ok(lines.get(1..).unwrap_or_default().join("\n")),
            (Err(error), None) => Err(error.context("the build's sandbox has not started")),
            (Err(error), Some((_, []))) => Err(error),
            (Err(_), Some((_, output))) => bail!(Refused(output.join("\n"))),
        }
    }
}
