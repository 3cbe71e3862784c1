//! The functions of the kernel, DPDK and rdma-core that can fail, and what each returns then.
//!
//! A call that is failed is not made. So none is here that frees its argument as it fails,
//! or that fails only on a caller's mistake.

use nix::errno::Errno::{self, EAGAIN, EBUSY, EFAULT, EINVAL, EIO, ENOENT, ENOMEM, ENOSPC, ENOTTY};

use super::infallible;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Returns(u64),
    /// How many bytes were not copied, which is all of them.
    ReturnsSize,
    /// It returns false, and stores NULL where its first argument points.
    StoresNull,
}

const NULL: Failure = Failure::Returns(0);
const ZERO: Failure = Failure::Returns(0);
const DMA_MAPPING_ERROR: Failure = Failure::Returns(u64::MAX);
/// A `struct msi_map` with the error as its index, and no IRQ.
const NO_VECTOR: Failure = Failure::Returns(-(ENOSPC as i32) as u32 as u64);
/// An xarray's internal entry.
const XA_NO_MEMORY: Failure = Failure::Returns((-(ENOMEM as i64) << 2 | 2) as u64);

/// In user space errno is set too, and the verbs return it.
const MINUS_ONE: Failure = Failure::Returns(u64::MAX);
const VERB_FAILS: Failure = Failure::Returns(ENOMEM as u64);

/// As an integer, or as an `ERR_PTR()`.
const fn error(number: Errno) -> Failure {
    Failure::Returns(-(number as i64) as u64)
}

/// The name that a driver's source has, and then the symbols behind it in one kernel or another.
#[rustfmt::skip]
const FALLIBLE: &[(&str, &[&str], Failure)] = &[
    ("kmalloc", &[
        "__kmalloc", "__kmalloc_cache", "__kmalloc_node", "__kmalloc_cache_node", "__kmalloc_large", "__kmalloc_large_node",
        "__kmalloc_node_track_caller", "kmalloc_trace", "kmalloc_node", "kmalloc_array", "kmalloc_array_node", "_kmalloc",
        "_kmalloc_node", "_kmalloc_array", "_kmalloc_array_node", "kzalloc", "_kzalloc", "kmemdup", "kmemdup_array", "kmemdup_nul",
    ], NULL),
    ("krealloc", &["krealloc_node_align", "krealloc_array"], NULL),
    ("kvmalloc", &["__kvmalloc_node", "kvmalloc_node", "kvmalloc_array_node", "_kvmalloc_array_node", "kvmemdup"], NULL),
    ("kvrealloc", &["kvrealloc_node_align"], NULL),
    ("vmalloc", &[
        "vzalloc", "vcalloc", "__vcalloc", "vmalloc_array", "__vmalloc_array", "__vmalloc", "vmalloc_node", "vzalloc_node",
        "vmalloc_user",
    ], NULL),
    ("vmap", &[], NULL),
    ("kstrdup", &["kstrndup", "kstrdup_const"], NULL),
    ("kasprintf", &["kvasprintf", "kvasprintf_const"], NULL),
    ("memdup_user", &["memdup_user_nul", "vmemdup_user", "strndup_user"], error(ENOMEM)),
    ("kmem_cache_create", &["__kmem_cache_create_args"], NULL),
    ("kmem_cache_alloc", &["kmem_cache_alloc_node", "kmem_cache_alloc_lru"], NULL),
    ("mempool_create", &["mempool_create_node"], NULL),
    ("alloc_percpu", &["pcpu_alloc", "__alloc_percpu", "__alloc_percpu_gfp"], NULL),
    ("alloc_cpumask_var", &["alloc_cpumask_var_node"], Failure::StoresNull),
    ("bitmap_alloc", &["bitmap_zalloc", "bitmap_alloc_node", "bitmap_zalloc_node"], NULL),
    ("alloc_pages", &["__alloc_pages", "alloc_pages_node", "alloc_pages_exact", "folio_alloc", "__folio_alloc"], NULL),
    ("get_free_pages", &["__get_free_pages", "get_zeroed_page"], ZERO),
    ("page_pool_alloc", &["page_pool_alloc_pages", "page_pool_alloc_frag", "page_pool_alloc_netmems", "page_pool_alloc_frag_netmem"], NULL),
    ("page_pool_create", &["page_pool_create_percpu"], error(ENOMEM)),
    ("ida_alloc", &["ida_alloc_range"], error(ENOMEM)),
    ("idr_alloc", &["idr_alloc_u32", "idr_alloc_cyclic"], error(ENOMEM)),
    ("xa_alloc", &["__xa_alloc", "__xa_alloc_cyclic"], error(ENOMEM)),
    ("xa_insert", &["__xa_insert"], error(ENOMEM)),
    ("xa_store", &["__xa_store"], XA_NO_MEMORY),
    ("radix_tree_insert", &[], error(ENOMEM)),
    ("rhashtable_init", &[], error(ENOMEM)),
    ("alloc_workqueue", &[], NULL),
    ("kthread_create", &["kthread_create_on_node"], error(ENOMEM)),

    ("devm_kmalloc", &["devm_kzalloc", "devm_kmalloc_array", "devm_kcalloc", "devm_kmemdup", "devm_krealloc"], NULL),
    ("devm_kstrdup", &["devm_kstrdup_const"], NULL),
    ("devm_kasprintf", &["devm_kvasprintf"], NULL),
    ("devm_bitmap_alloc", &["devm_bitmap_zalloc"], NULL),
    ("devm_alloc_percpu", &["__devm_alloc_percpu"], NULL),
    ("devm_get_free_pages", &[], ZERO),
    ("devm_add_action", &["__devm_add_action"], error(ENOMEM)),
    ("devm_request_irq", &["devm_request_threaded_irq"], error(ENOMEM)),
    ("devm_ioremap", &["devm_ioremap_wc"], NULL),
    ("devm_alloc_etherdev", &["devm_alloc_etherdev_mqs"], NULL),

    ("dma_set_mask", &[], error(EIO)),
    ("dma_alloc_coherent", &["dma_alloc_attrs", "dmam_alloc_attrs"], NULL),
    ("dma_alloc_pages", &["dma_alloc_noncontiguous"], NULL),
    ("dma_map_page", &["dma_map_page_attrs", "dma_map_single_attrs", "dma_map_phys", "dma_map_resource"], DMA_MAPPING_ERROR),
    ("dma_map_sg", &["dma_map_sg_attrs"], ZERO),
    ("dma_map_sgtable", &[], error(ENOMEM)),
    ("dma_pool_create", &["dma_pool_create_node", "dmam_pool_create"], NULL),
    ("dma_pool_alloc", &[], NULL),
    ("sg_alloc_table", &["sg_alloc_table_from_pages_segment"], error(ENOMEM)),

    ("ioremap", &["ioremap_wc", "ioremap_prot", "__ioremap_prot"], NULL),
    ("pci_register_driver", &["__pci_register_driver"], error(ENOMEM)),
    ("auxiliary_driver_register", &["__auxiliary_driver_register"], error(ENOMEM)),
    ("pci_enable_sriov", &[], error(ENOMEM)),
    ("pcie_flr", &[], error(ENOTTY)),
    ("pci_enable_device", &[], error(EINVAL)),
    ("pci_request_regions", &[], error(EBUSY)),
    ("pci_iomap", &[], NULL),
    ("pci_alloc_irq_vectors", &["pci_alloc_irq_vectors_affinity"], error(ENOSPC)),
    ("pci_msix_alloc_irq_at", &[], NO_VECTOR),
    ("request_irq", &["request_threaded_irq"], error(ENOMEM)),
    ("auxiliary_device_add", &["__auxiliary_device_add"], error(ENOMEM)),

    ("alloc_etherdev", &["alloc_etherdev_mqs", "alloc_netdev_mqs"], NULL),
    ("register_netdev", &["register_netdevice"], error(ENOMEM)),
    ("register_netdevice_notifier", &["register_netdevice_notifier_net"], error(ENOMEM)),
    ("netif_set_real_num_tx_queues", &[], error(ENOMEM)),
    ("netif_set_real_num_rx_queues", &[], error(ENOMEM)),
    ("netif_set_real_num_queues", &[], error(ENOMEM)),
    ("alloc_skb", &["__alloc_skb", "__netdev_alloc_skb", "napi_alloc_skb"], NULL),
    ("skb_clone", &[], NULL),
    ("skb_copy", &["skb_copy_expand", "__pskb_copy_fclone", "skb_realloc_headroom"], NULL),
    ("pskb_pull_tail", &["__pskb_pull_tail"], NULL),
    ("napi_alloc_frag", &["__napi_alloc_frag_align", "__netdev_alloc_frag_align"], NULL),
    ("xdp_do_redirect", &[], error(ENOSPC)),
    ("xdp_rxq_info_reg_mem_model", &[], error(ENOMEM)),
    ("build_skb", &["napi_build_skb"], NULL),
    ("xdp_build_skb_from_frame", &[], NULL),
    ("pskb_expand_head", &[], error(ENOMEM)),
    ("skb_checksum_help", &[], error(ENOMEM)),

    ("ib_alloc_device", &["_ib_alloc_device"], NULL),
    ("ib_register_device", &[], error(ENOMEM)),
    ("ib_device_set_netdev", &[], error(ENOMEM)),
    ("rdma_alloc_hw_stats_struct", &[], NULL),
    ("ib_umem_get", &["ib_umem_get_va", "ib_umem_get_attr_or_va", "ib_umem_dmabuf_get_pinned"], error(ENOMEM)),
    ("ib_umem_find_best_pgsz", &[], ZERO),
    ("rdma_user_mmap_entry_insert", &["rdma_user_mmap_entry_insert_range"], error(ENOMEM)),
    ("rdma_user_mmap_io", &[], error(EAGAIN)),
    ("ib_copy_validate_udata_in", &["_ib_copy_validate_udata_in"], error(EFAULT)),
    ("ib_respond_udata", &["_ib_respond_udata"], error(EFAULT)),
    ("copy_from_user", &["_copy_from_user", "__arch_copy_from_user"], Failure::ReturnsSize),
    ("copy_to_user", &["_copy_to_user", "__arch_copy_to_user"], Failure::ReturnsSize),

    ("malloc", &["calloc", "realloc", "strdup", "_verbs_init_and_alloc_context"], NULL),
    ("mmap", &["mmap64"], MINUS_ONE),
    ("rte_malloc", &[
        "rte_malloc_socket", "rte_zmalloc", "rte_zmalloc_socket", "rte_calloc", "rte_calloc_socket", "rte_realloc", "rte_realloc_socket",
    ], NULL),
    ("rte_memzone_reserve", &["rte_memzone_reserve_aligned"], NULL),
    ("rte_pktmbuf_alloc", &[], NULL),
    ("rte_pktmbuf_alloc_bulk", &[], error(ENOENT)),
    ("rte_kvargs_parse", &[], NULL),
    ("rte_eth_dev_allocate", &["rte_eth_dev_attach_secondary"], NULL),
    ("rte_intr_instance_alloc", &[], NULL),
    ("rte_intr_vec_list_alloc", &[], error(ENOMEM)),
    ("rte_intr_callback_register", &[], error(ENOMEM)),
    ("rte_dev_event_callback_register", &[], error(ENOMEM)),
    ("rte_mp_action_register", &[], MINUS_ONE),
    ("rte_mp_request_sync", &[], MINUS_ONE),
    ("rte_thread_create", &["rte_thread_create_control", "rte_thread_create_internal_control"], VERB_FAILS),
    ("ibv_get_device_list", &[], NULL),
    ("ibv_open_device", &[], NULL),
    ("ibv_query_device_ex", &[], VERB_FAILS),
    ("ibv_alloc_pd", &[], NULL),
    ("ibv_alloc_parent_domain", &[], NULL),
    ("ibv_reg_mr", &["ibv_reg_mr_iova", "ibv_reg_mr_iova2"], NULL),
    ("ibv_create_comp_channel", &[], NULL),
    ("ibv_create_cq", &[], NULL),
    ("ibv_create_wq", &[], NULL),
    ("ibv_create_rwq_ind_table", &[], NULL),
    ("ibv_create_qp", &["ibv_create_qp_ex"], NULL),
    ("ibv_dontfork_range", &[], MINUS_ONE),
    ("ibv_cmd_get_context", &[], VERB_FAILS),
    ("ibv_cmd_query_device", &["ibv_cmd_query_device_any"], VERB_FAILS),
    ("ibv_cmd_query_port", &[], VERB_FAILS),
    ("ibv_cmd_alloc_pd", &[], VERB_FAILS),
    ("ibv_cmd_alloc_dm", &[], VERB_FAILS),
    ("ibv_cmd_alloc_mw", &[], VERB_FAILS),
    ("ibv_cmd_reg_mr", &["ibv_cmd_reg_dm_mr", "ibv_cmd_reg_dmabuf_mr"], VERB_FAILS),
    ("ibv_cmd_create_cq", &["ibv_cmd_create_cq_ex"], VERB_FAILS),
    ("ibv_cmd_create_wq", &[], VERB_FAILS),
    ("ibv_cmd_create_rwq_ind_table", &[], VERB_FAILS),
    ("ibv_cmd_create_qp", &["ibv_cmd_create_qp_ex", "ibv_cmd_create_qp_ex2"], VERB_FAILS),
    ("ibv_cmd_modify_qp", &[], VERB_FAILS),
];

/// These fail only when the number of queues grows, and the arguments of a call are not looked at.
/// So they are failed only by a rule that the user has written.
const SELDOM_FALLIBLE: &str = "netif_set_real_num_";

/// Whether any call of a function that can fail may do so. `name` is that of [`look_up`].
pub fn may_always_fail(name: &str) -> bool {
    !name.starts_with(SELDOM_FALLIBLE)
}

/// Whether it is known if the function can fail.
pub fn is_classed(symbol: &str) -> bool {
    let (name, failure) = look_up(symbol);
    failure.is_some() || infallible::is_listed(name)
}

/// Those behind the function that a rule calls `name`.
pub fn symbols_of(name: &str) -> impl Iterator<Item = &'static str> {
    let known = FALLIBLE.iter().filter(move |(known, ..)| *known == name);
    known.flat_map(|(name, symbols, _)| symbols.iter().chain([name]).copied())
}

/// What a rule calls the function behind `symbol`, and how that fails if it can.
pub fn look_up(symbol: &str) -> (&str, Option<Failure>) {
    let plain = symbol.trim_end_matches("_noprof");
    let mut known = FALLIBLE.iter();
    known
        .find(|(name, symbols, _)| *name == plain || symbols.contains(&plain))
        .map_or((plain, None), |&(name, _, failure)| (name, Some(failure)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_outlasts_the_symbols_behind_it() {
        for symbol in ["kmalloc_trace", "__kmalloc_cache_noprof"] {
            assert_eq!(look_up(symbol), ("kmalloc", Some(NULL)));
        }
        // It fails only when it is given no device.
        assert_eq!(look_up("__xdp_rxq_info_reg"), ("__xdp_rxq_info_reg", None));
    }

    #[test]
    fn a_function_is_in_one_class_or_in_none() {
        let symbols = FALLIBLE
            .iter()
            .flat_map(|(name, symbols, _)| symbols.iter().chain([name]));
        let mut seen = std::collections::BTreeSet::new();
        for symbol in symbols {
            assert!(
                seen.insert(symbol) && !infallible::is_listed(symbol),
                "{symbol}"
            );
        }
        let classes = ["kstrdup", "_raw_spin_lock", "crypto_alloc_shash"].map(is_classed);
        assert_eq!(classes, [true, true, false]);
    }
}
