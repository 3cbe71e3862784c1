//! The files and hunks of a unified diff, and where in the kernel its paths lead.

use std::path::{Path, PathBuf};

use crate::drivers::{DRIVER_PARTS, SourceTree};

/// What a diff does to one file.
#[derive(Default)]
pub struct FileDiff<'a> {
    /// As the diff spells them, without `/dev/null`.
    names: Vec<&'a str>,
    is_new: bool,
    pub hunks: Vec<Hunk<'a>>,
}

/// With its context.
#[derive(Default)]
pub struct Hunk<'a> {
    pub old: Vec<&'a str>,
    pub new: Vec<&'a str>,
}

/// Files that have no `---` and `+++`, such as one that is only renamed, are passed over.
pub fn files_of(diff: &str) -> Vec<FileDiff<'_>> {
    let (mut lines, mut files) = (diff.lines().peekable(), Vec::<FileDiff>::new());
    while let Some(line) = lines.next() {
        if let Some(old) = line.strip_prefix("--- ")
            && let Some(new) = lines.next_if(|line| line.starts_with("+++ "))
        {
            // A date may follow.
            let names = [old, &new[4..]].map(|name| name.split_whitespace().next().unwrap_or(""));
            files.push(FileDiff {
                names: Vec::from_iter(names.into_iter().filter(|name| *name != "/dev/null")),
                ..FileDiff::default()
            });
        } else if let (Some((old, new)), Some(file)) = (hunk_lengths(line), files.last_mut()) {
            let mut hunk = Hunk::default();
            while (hunk.old.len() < old || hunk.new.len() < new)
                && let Some(line) = lines.next()
            {
                // A mailer may have stripped the space of an empty line.
                let (mark, text) = line.split_at_checked(1).unwrap_or((" ", ""));
                hunk.old.extend(matches!(mark, " " | "-").then_some(text));
                hunk.new.extend(matches!(mark, " " | "+").then_some(text));
            }
            file.is_new = line.starts_with("@@ -0,0 ");
            file.hunks.push(hunk);
        }
    }
    files
}

/// As the diff spells them.
pub fn names_in(diff: &str) -> Vec<&str> {
    let renamed = diff
        .lines()
        .filter_map(|line| line.strip_prefix("diff --git "));
    let renamed = renamed.filter_map(|names| names.split_once(' '));
    let renamed = renamed.flat_map(|(old, new)| [old, new]);
    (files_of(diff).into_iter().flat_map(|file| file.names))
        .chain(renamed)
        .collect()
}

fn hunk_lengths(line: &str) -> Option<(usize, usize)> {
    let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
    let length = |range: &str| range.split(',').nth(1).unwrap_or("1").parse().ok();
    length(old).zip(length(rest.split(' ').next()?))
}

/// What `git apply` has as `-p` and `--directory`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout<'a> {
    pub strip: usize,
    pub folder: &'a Path,
}

impl Layout<'_> {
    /// The paths from the top of the kernel that `file` may mean.
    pub fn paths(&self, file: &FileDiff) -> Vec<PathBuf> {
        let path = |name: &&str| {
            let parts = name.split('/').filter(|part| !part.is_empty());
            // To git, the slash that begins a path is its first part.
            let skipped = self.strip.checked_sub(name.starts_with('/').into())?;
            let rest = PathBuf::from_iter(parts.skip(skipped));
            let is_plain = rest.file_name().is_some() && !rest.starts_with(".");
            is_plain.then(|| self.folder.join(rest))
        };
        file.names.iter().filter_map(path).collect()
    }

    /// The one under which the most files are known. Among equals it is that of `git format-patch`.
    ///
    /// A patch may have other prefixes or none, and may be made in a folder above or among the
    /// drivers' files.
    pub fn of(files: &[FileDiff], source: &SourceTree, is_known: fn(&Path) -> bool) -> Self {
        let names = files.iter().flat_map(|file| &file.names);
        let depth = names.map(|name| name.matches('/').count()).max();
        let strips = [1, 0].into_iter().chain(2..=depth.unwrap_or(0).min(32));
        let from_top = strips.map(|strip| (strip, Path::new("")));
        let folders = (DRIVER_PARTS.iter()).flat_map(|part| Path::new(*part).ancestors());
        let relative = folders.flat_map(|folder| [(1, folder), (0, folder)]);
        let score = |layout: &Self| {
            let is_relative = layout.folder != Path::new("");
            let is_there = |path: &PathBuf| source.contains_key(path);
            let (mut there, mut known) = (0, 0);
            for file in files {
                let paths = layout.paths(file);
                there += usize::from(!file.is_new && paths.iter().any(is_there));
                // In a driver's folder, any name at all would be the driver's.
                let may_be_absent = file.is_new || !is_relative;
                let fits = |path| is_there(path) || (may_be_absent && is_known(path));
                known += usize::from(paths.iter().any(fits));
            }
            if is_relative && (there == 0 || known < files.len()) {
                return 0;
            }
            known
        };
        let usual = Self {
            strip: 1,
            folder: Path::new(""),
        };
        let layouts = (from_top.chain(relative)).map(|(strip, folder)| Self { strip, folder });
        let scored = layouts.map(|layout| (score(&layout), layout));
        let better = |best: (usize, Self), next: (usize, Self)| {
            if next.0 > best.0 { next } else { best }
        };
        scored.fold((0, usual), better).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::is_of_drivers;

    const ETH: &str = "drivers/net/ethernet/microsoft/mana";
    const IB: &str = "drivers/infiniband/hw/mana";

    #[test]
    fn the_paths_of_a_diff_are_found_however_it_was_made() {
        let source = [
            (ETH, "en.c"),
            (ETH, "Makefile"),
            (IB, "qp.c"),
            (IB, "Makefile"),
        ];
        let source = SourceTree::from(source.map(|(at, name)| (Path::new(at).join(name), vec![])));
        for (headers, strip, folder) in [
            ("a/E/en.c b/E/en.c", 1, ""),
            ("E/en.c E/en.c", 0, ""),
            ("E/en.c.orig E/en.c", 0, ""),
            ("./E/en.c ./E/en.c.new", 1, ""),
            ("/home/u/linux/E/en.c~ /home/u/linux/E/en.c", 4, ""),
            ("en.c.orig en.c", 0, ETH),
            ("a/Makefile b/Makefile,a/qp.c b/qp.c", 1, IB),
            ("a/qp.c b/qp.c,/dev/null b/new.c", 1, IB),
            (
                "a/mana/en.c b/mana/en.c",
                1,
                "drivers/net/ethernet/microsoft",
            ),
            ("E/en.c E/en.c,net/core/dev.c net/core/dev.c", 0, ""),
            // These are of another part of the kernel, and stay so.
            ("a/net/core/dev.c b/net/core/dev.c", 1, ""),
            ("/dev/null b/lib/new.c", 1, ""),
            ("a/Makefile b/Makefile,a/init/main.c b/init/main.c", 1, ""),
        ] {
            let file = |names: &str| {
                let (old, new) = names.split_once(' ').unwrap();
                let hunk = match old {
                    "/dev/null" => "@@ -0,0 +1 @@\n+y",
                    _ => "@@ -1 +1 @@\n--- x\n+++ y",
                };
                format!("--- {old}\t2026-01-01 10:00\n+++ {new}\n{hunk}\n")
            };
            let diff = String::from_iter(headers.replace('E', ETH).split(',').map(file));
            let folder = Path::new(folder);
            let layout = Layout::of(&files_of(&diff), &source, is_of_drivers);
            assert_eq!(layout, Layout { strip, folder }, "{headers}");
        }
    }
}
