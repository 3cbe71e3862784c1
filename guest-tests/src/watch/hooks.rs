//! The kernel's functions that the plugin watches, to find the modules and their leaks of memory.

use manasim_qemu::plugin::Role;

use super::fallible;

/// A module is in place there, and has not yet run.
pub const LOADER: &str = "do_init_module";

/// As a rule names them. What each returns is given to one of the functions below in the end.
const ALLOCATORS: [&str; 16] = [
    "kmalloc",
    "krealloc",
    "kvmalloc",
    "kvrealloc",
    "vmalloc",
    "kstrdup",
    "kasprintf",
    "memdup_user",
    "bitmap_alloc",
    "alloc_workqueue",
    "page_pool_create",
    "dma_alloc_coherent",
    "dma_pool_create",
    "alloc_etherdev",
    "ib_alloc_device",
    "ib_umem_get",
];

const OTHERS: [(&str, Role); 16] = [
    (LOADER, Role::Stops),
    ("execmem_free", Role::Unloads),
    ("request_threaded_irq", Role::Claims),
    ("free_irq", Role::Frees(0)),
    ("kfree", Role::Frees(0)),
    ("kfree_const", Role::Frees(0)),
    ("kfree_nolock", Role::Frees(0)),
    ("kfree_sensitive", Role::Frees(0)),
    ("kfree_call_rcu_nolock", Role::Frees(1)),
    ("kvfree", Role::Frees(0)),
    ("kvfree_atomic", Role::Frees(0)),
    ("kvfree_sensitive", Role::Frees(0)),
    ("kvfree_call_rcu", Role::Frees(1)),
    ("vfree", Role::Frees(0)),
    ("vfree_atomic", Role::Frees(0)),
    ("dma_free_attrs", Role::Frees(2)),
];

/// All that some kernel has.
pub fn hooked_symbols() -> Vec<String> {
    let allocators = ALLOCATORS.into_iter().flat_map(fallible::symbols_of);
    let allocators = allocators.flat_map(|symbol| [symbol.to_owned(), format!("{symbol}_noprof")]);
    allocators
        .chain(OTHERS.map(|(name, _)| name.to_owned()))
        .collect()
}

/// For one of [`hooked_symbols`].
pub fn role_of(symbol: &str) -> Role {
    let other = OTHERS.iter().find(|(name, _)| *name == symbol);
    other.map_or(Role::Allocates, |(_, role)| *role)
}
