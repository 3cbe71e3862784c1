//! The source, headers and toolchain of one of Debian's kernels, and a sandbox to use them in.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::arch::Arch;
use crate::cache::Locked;
use crate::debian::{Apt, KernelPackage, Search, TRIXIE, Unpacked, unpack};
use crate::depot::{Depot, find_program};
use crate::drivers::{DRIVER_PARTS, SourceTree, read_drivers};
use crate::kernel::{Kernel, TOP_IN_SANDBOX};
use crate::owned::Process;
use crate::progress::say;
use crate::tool::Tool;

/// Changes with the way that the entries are made.
const RECIPE: u32 = 1;
/// Debian builds each kernel with its suite's default compiler.
const TOOLCHAIN: [&str; 6] = [
    "?essential",
    "bubblewrap",
    "gcc",
    "make",
    "mawk",
    "?name(^libelf1)",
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
const MAX_OUTPUT_LINES: usize = 200;

pub struct Kit {
    /// Names the kernel and the toolchain.
    pub origin: String,
    pub release: String,
    pub arch: Arch,
    pub builds: PathBuf,
    pub source: SourceTree,
    headers: PathBuf,
    toolchain: PathBuf,
    bubblewrap: Tool,
}

fn package_of(kernel: &Kernel) -> Result<&KernelPackage> {
    let why = "modules are built only for Debian's kernels; for your own, build them in its tree";
    kernel.package.as_ref().context(why)
}

impl Kernel {
    pub fn can_build_modules(&self) -> bool {
        self.package.is_some()
    }
}

impl Depot {
    /// The drivers as Debian has built them.
    pub fn drivers_source(&self, kernel: &Kernel) -> Result<SourceTree> {
        let series = Vec::from_iter(kernel.release.split('.').take(2)).join(".");
        let parts = DRIVER_PARTS.map(String::from);
        read_drivers(
            &self
                .exact_source(&series, package_of(kernel)?, &parts)?
                .root,
            |_| true,
        )
    }

    pub(super) fn kit(&self, kernel: &Kernel) -> Result<Kit> {
        let package = package_of(kernel)?;
        let (release, arch) = (&kernel.release, kernel.arch());
        let toolchains_name = format!("toolchain-{}{}.{RECIPE}", package.suites[0], arch.suffix());
        let bubblewrap = self.bubblewrap(&toolchains_name)?;
        // The rest is 300 MB.
        try_sandbox(&bubblewrap).context(NO_SANDBOX)?;
        let source = self.drivers_source(kernel)?;
        let name = format!("linux-headers-{release}.{RECIPE}");
        let headers = self.cache.get(&name, |cache| {
            self.fetch_headers(cache, &name, kernel, package)
        });
        let headers = Unpacked::at(&headers.context("cannot fetch the kernel's headers")?);
        let toolchain = (self.cache).get(&toolchains_name, |cache| {
            self.fetch_toolchain(cache, &toolchains_name, package.suites[0], arch)
        });
        let toolchain = Unpacked::at(&toolchain.context("cannot fetch a compiler")?);
        Ok(Kit {
            origin: headers.packages()? + &toolchain.packages()?,
            release: release.clone(),
            arch,
            builds: self.cache.root().join("builds"),
            source,
            headers: headers.root(),
            toolchain: toolchain.root(),
            bubblewrap,
        })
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

    fn fetch_headers(
        &self,
        cache: &Locked,
        name: &str,
        kernel: &Kernel,
        package: &KernelPackage,
    ) -> Result<()> {
        let release = &kernel.release;
        say(&format!("fetching the headers of Linux {release}"));
        let headers = format!("linux-headers-{release}");
        let exact = |name: &String| format!("{name}={}", package.version);
        let find = |name, arch| Search::beside(self, cache, package, arch).package(&exact(name));
        let apt = find(&headers, kernel.arch())?;
        let needs = apt.dependencies(&exact(&headers))?;
        let download = |apt: &Apt, is_wanted: &dyn Fn(&str) -> bool| {
            let names = needs
                .iter()
                .chain([&headers])
                .filter(|name| is_wanted(name));
            let names = Vec::from_iter(names.map(exact));
            apt.download_alone(&Vec::from_iter(names.iter().map(String::as_str)))?;
            apt.downloaded()
        };
        let is_tools = |name: &str| name.starts_with("linux-kbuild-");
        let stem = release.trim_end_matches(kernel.flavour.debian_name());
        let mut files = download(&apt, &|name| {
            name.contains(stem) && !is_tools(name) && !name.starts_with("linux-image-")
        })?;
        // They run on the host, and serve every architecture.
        let tools = needs.iter().find(|name| is_tools(name));
        let hosts = find(tools.context("they name no linux-kbuild")?, Arch::HOST)?;
        files.extend(download(&hosts, &is_tools)?);
        cache.create(name, |entry| {
            unpack(&apt.program("dpkg-deb"), &files, entry).map(drop)
        })
    }

    fn fetch_toolchain(
        &self,
        cache: &Locked,
        name: &str,
        suite: &'static str,
        arch: Arch,
    ) -> Result<()> {
        say(&format!("fetching the compiler of Debian {suite}"));
        let suites = [suite];
        let search = Search {
            depot: self,
            cache,
            suites: vec![&suites],
            arch: Arch::HOST,
            seen: None,
        };
        let apt = search.package("gcc")?;
        let mut packages = TOOLCHAIN.to_vec();
        packages.extend((arch == Arch::Arm64).then_some(CROSS_COMPILER));
        apt.download_with_dependencies(suite, &packages)?;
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

impl Kit {
    /// It sees the toolchain, the headers and `folder`, and has no network.
    fn sandbox(&self, folder: &Path) -> Result<Command> {
        let mut command = confine(&self.bubblewrap);
        // The headers name their own places, so they are laid among the toolchain's files.
        for (root, folder) in [
            (&self.toolchain, ""),
            (&self.toolchain, "usr"),
            (&self.toolchain, "usr/lib"),
            (&self.headers, "usr/lib"),
            (&self.headers, "usr/src"),
        ] {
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
        let mut command = self.sandbox(folder)?;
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
            (Err(_), Some((_, output))) => bail!("\n{}", output.join("\n")),
        }
    }
}
