//! Building DPDK or rdma-core in the sandbox, as far as MANA needs it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result};

use super::built::{OUT, SOURCE, UserBuild};
use super::recipe::Recipe;
use super::source::UserSource;
use crate::cache::digest;
use crate::cache::shelf::Shelf;
use crate::depot::Depot;
use crate::drivers::{read_parts, write_tree};
use crate::failure::Failure;
use crate::kbuild::{CoreEdit, Git, Patch, Sandbox, Toolchain, Workshop};
use crate::progress::say;
use crate::recency::{Held, draft_in, hold};
use crate::scratch::ScratchFolder;
use crate::userspace::Suite;

/// Those that were used longest ago go first. Each takes about 30 MiB.
const KEPT_BUILDS: usize = 24;
const FILES: [(&str, &str); 4] = [
    ("build.sh", include_str!("build.sh")),
    ("cc", include_str!("cc.sh")),
    ("failure.c", include_str!("failure.c")),
    ("runtime.c", include_str!("runtime.c")),
];

#[derive(Clone, Debug)]
pub struct UserChanges {
    pub recipe: &'static Recipe,
    pub source: UserSource,
    /// It is built against the libraries of that.
    pub suite: Suite,
    pub patches: Vec<Patch>,
}

impl UserChanges {
    fn edits(&self) -> Vec<CoreEdit> {
        let edit = |(number, patch): (usize, &Patch)| {
            let strip = self.recipe.prefix_in(&patch.diff).unwrap_or(1);
            CoreEdit::of_whole(
                format!("patch {number}, \"{}\",", patch.subject),
                patch,
                strip,
            )
        };
        (1..).zip(&self.patches).map(edit).collect()
    }
}

impl Depot {
    pub fn user_build(&self, changes: &UserChanges, has_checkers: bool) -> Result<Arc<UserBuild>> {
        let key = digest(&[format!("{changes:?} {has_checkers}")]);
        let mut known = self
            .user_builds
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let built = known.entry(key).or_insert_with(|| {
            let built = self.find_or_make(changes, has_checkers);
            built.map(Arc::new).map_err(Failure::from)
        });
        Ok(built.clone()?)
    }

    fn find_or_make(&self, changes: &UserChanges, has_checkers: bool) -> Result<UserBuild> {
        let &UserChanges { recipe, suite, .. } = changes;
        let sandbox = self.sandbox(Toolchain::UserSpace(suite))?;
        let (tree, base) = self.user_source((recipe.project, &changes.source), suite, &sandbox)?;
        let edits = changes.edits();
        let mut tools = Vec::from(FILES.map(|(_, text)| text.to_owned()));
        tools.extend([
            sandbox.toolchain.packages()?,
            format!("{recipe:?} {has_checkers}"),
        ]);
        let tools = digest(&tools);
        let mut words = vec![tools.clone(), tree.name.clone()];
        words.extend(edits.iter().map(|edit| edit.diff.clone()));
        let shelf = self.cache.root().join(Shelf::UserBuilds.name());
        let entry = shelf.join(digest(&words));
        let held = hold(&entry).or_else(|_| {
            let family = digest(&[tools, tree.objects.display().to_string()]);
            let workshop = Workshop::enter(self.cache.root(), Shelf::UserWorkshops, &family)?;
            // Whoever had the workshop may have made it.
            hold(&entry).or_else(|_| {
                let how = if edits.is_empty() {
                    ""
                } else {
                    " with its patches"
                };
                let what = format!("{} from {base}{how}", recipe.project);
                let name = match changes.source {
                    UserSource::Debian => format!("{base}; another base needs a checkout"),
                    UserSource::Checkout(_) => base.clone(),
                };
                workshop.lay_out(&Git::of(&sandbox)?, &tree, &name, &edits)?;
                Shelf::UserBuilds.trim(&shelf, KEPT_BUILDS - 1);
                say(&format!("building {what}"));
                make(recipe, (&workshop, &sandbox), has_checkers, &entry)
                    .with_context(|| format!("cannot build {what}"))
            })
        })?;
        let mut build = UserBuild::read(recipe, &entry, held)
            .with_context(|| format!("cannot use the build of {}", recipe.project))?;
        build.title += &format!(", built from {base}");
        build.has_checkers = has_checkers;
        build.subjects = changes
            .patches
            .iter()
            .map(|it| it.subject.clone())
            .collect();
        build.sort_changes(&entry, &edits)?;
        (build.left_out.iter().chain(&build.unbuilt)).for_each(|line| say(line));
        Ok(build)
    }
}

fn make(
    recipe: &Recipe,
    (workshop, sandbox): (&Workshop, &Sandbox),
    has_checkers: bool,
    entry: &Path,
) -> Result<Held> {
    let (draft, scripts) = (
        draft_in(entry.parent().unwrap_or(entry))?,
        ScratchFolder::new()?,
    );
    let (held, out) = (hold(draft.path())?, draft.path().join(OUT));
    let source = read_parts(
        &workshop.source(),
        &[recipe.driver, recipe.version.0],
        |_| true,
    )?;
    write_tree(&source, &draft.path().join(SOURCE))?;
    fs::create_dir(&out)?;
    for (name, text) in FILES {
        fs::write(scripts.path().join(name), text)?;
        fs::set_permissions(scripts.path().join(name), Permissions::from_mode(0o755))?;
    }
    let mut command = workshop.command(sandbox, "/usr/src/project", &out)?;
    command
        .arg("--ro-bind")
        .arg(scripts.path())
        .arg("/usr/src/recipe");
    command.envs([
        ("DRIVER", recipe.driver),
        ("NEAR", recipe.near),
        ("LIBRARY", recipe.library),
        ("ADDRESS", &format!("{:#x}", recipe.address)),
        ("CHECKERS", if has_checkers { "on" } else { "" }),
    ]);
    let jobs = std::thread::available_parallelism()?.to_string();
    command.args([
        "bash",
        "/usr/src/recipe/build.sh",
        recipe.project.id(),
        &jobs,
    ]);
    Workshop::follow(&mut command, "/usr/src/project/", |line| {
        line.strip_prefix('@')?
            .trim_start()
            .split_once('%')?
            .0
            .parse()
            .ok()
    })?;
    nix::unistd::syncfs(File::open(&out)?)?;
    match fs::rename(draft.path(), entry) {
        Ok(()) => Ok(held),
        // Another checkout may have given the same meanwhile.
        Err(error) => Ok(hold(entry).map_err(|_| error)?),
    }
}
