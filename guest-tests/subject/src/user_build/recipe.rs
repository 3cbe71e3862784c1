//! What differs between DPDK and rdma-core.

use std::path::Path;

use crate::kbuild::names_in;
use crate::project::Project;

#[derive(Debug)]
pub struct Recipe {
    pub project: Project,
    /// The folder of its driver for MANA.
    pub driver: &'static str,
    /// What that is linked into.
    pub library: &'static str,
    /// Where every process loads that. It is clear of ASan's shadow and heap, and of DPDK's memory.
    pub(super) address: u64,
    /// ASan watches it too, since it is handed the driver's objects.
    pub(super) near: &'static str,
    /// The file with its version, and what stands before that.
    pub(super) version: (&'static str, &'static str),
    /// The beginnings of paths that no other project has.
    signs: &'static [&'static str],
}

#[rustfmt::skip]
pub static RECIPES: [Recipe; 2] = [
    Recipe {
        project: Project::Dpdk,
        driver: "drivers/net/mana",
        library: "librte_net_mana",
        address: 0x4d00_0000_0000,
        near: "lib/ethdev",
        version: ("VERSION", ""),
        signs: &[
            "drivers/net/mana", "drivers/net/netvsc", "drivers/bus/pci", "drivers/bus/vmbus", "drivers/common", "drivers/mempool",
            "lib/eal", "lib/ethdev", "lib/mbuf", "lib/mempool", "lib/net", "lib/ring", "lib/kvargs", "lib/pci", "lib/log",
            "app/test-pmd", "app/test", "doc/guides", "buildtools", "devtools", "usertools", "meson.build", "config/meson.build",
        ],
    },
    Recipe {
        project: Project::RdmaCore,
        driver: "providers/mana",
        library: "libmana",
        address: 0x4d01_0000_0000,
        near: "libibverbs",
        version: ("CMakeLists.txt", "set(PACKAGE_VERSION \""),
        signs: &["providers", "libibverbs", "librdmacm", "libibumad", "pyverbs", "kernel-headers", "buildlib", "CMakeLists.txt"],
    },
];

impl Recipe {
    pub fn of(project: Project) -> Option<&'static Self> {
        RECIPES.iter().find(|recipe| recipe.project == project)
    }

    /// Where a guest has the build.
    pub fn place(&self) -> String {
        format!("/opt/{}", self.project.id())
    }

    /// If the paths of `diff` are this project's: how many parts stand before its top in them.
    pub fn prefix_in(&self, diff: &str) -> Option<usize> {
        let prefix = |name: &str| {
            let parts = Vec::from_iter(name.split('/'));
            // Only the driver's own folder tells so much that any prefix may stand before it.
            (0..parts.len()).find(|&count| {
                let rest = parts[count..].join("/");
                let is_sign = |sign| Path::new(&rest).starts_with(sign);
                let is_usual = count == usize::from(["a", "b"].contains(&parts[0]));
                is_sign(self.driver) || (is_usual && self.signs.iter().copied().any(is_sign))
            })
        };
        names_in(diff).into_iter().find_map(prefix)
    }
}

#[test]
fn a_patch_is_known_by_its_paths() {
    for (name, expected) in [
        ("a/drivers/net/mana/rx.c", "DPDK 1"),
        ("drivers/net/mana/rx.c", "DPDK 0"),
        ("src/dpdk.orig/drivers/net/mana/rx.c", "DPDK 2"),
        ("a/lib/ethdev/rte_ethdev.c", "DPDK 1"),
        ("a/providers/mana/qp.c", "rdma-core 1"),
        ("libibverbs/verbs.c", "rdma-core 0"),
        ("a/drivers/net/ethernet/microsoft/mana/mana_en.c", ""),
        ("a/lib/net_utils.c", ""),
        ("a/tools/lib/log/CMakeLists.txt", ""),
        ("tools/meson.build", ""),
    ] {
        let diff = format!("--- {name}\n+++ {name}\n@@ -1 +1 @@\n-a\n+b\n");
        let found = RECIPES
            .iter()
            .filter_map(|recipe| Some(format!("{} {}", recipe.project, recipe.prefix_in(&diff)?)));
        assert_eq!(String::from_iter(found), expected, "{name}");
    }
}
