//! The kernel's functions that can fail, and what each returns then.
//!
//! A call that is failed is not made. So none is here that writes a result even as it fails,
//! or that fails only on a caller's mistake.

use nix::errno::Errno::{self, EAGAIN, EBUSY, EFAULT, EINVAL, ENOMEM, ENOSPC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Returns(u64),
    /// How many bytes were not copied, which is all of them.
    ReturnsSize,
}

const NULL: Failure = Failure::Returns(0);
const DMA_MAPPING_ERROR: Failure = Failure::Returns(u64::MAX);
/// A `struct msi_map` with the error as its index, and no IRQ.
const NO_VECTOR: Failure = Failure::Returns(-(ENOSPC as i32) as u32 as u64);
/// An xarray's internal entry.
const XA_NO_MEMORY: Failure = Failure::Returns((-(ENOMEM as i64) << 2 | 2) as u64);

/// As an integer, or as an `ERR_PTR()`.
const fn error(number: Errno) -> Failure {
    Failure::Returns(-(number as i64) as u64)
}

/// The name that a driver's source has, and then the symbols behind it in one kernel or another.
#[rustfmt::skip]
const FALLIBLE: &[(&str, &[&str], Failure)] = &[
    ("kmalloc", &["__kmalloc", "__kmalloc_cache", "__kmalloc_node", "__kmalloc_cache_node", "kmalloc_trace", "kmemdup"], NULL),
    ("kvmalloc", &["__kvmalloc_node", "kvmalloc_node"], NULL),
    ("vmalloc", &["vzalloc", "vcalloc", "__vcalloc", "vmalloc_array"], NULL),
    ("bitmap_alloc", &["bitmap_zalloc"], NULL),
    ("alloc_pages", &["__alloc_pages", "alloc_pages_node"], NULL),
    ("page_pool_alloc", &["page_pool_alloc_pages", "page_pool_alloc_frag"], NULL),
    ("page_pool_create", &[], error(ENOMEM)),
    ("ida_alloc", &["ida_alloc_range"], error(ENOMEM)),
    ("xa_insert", &["__xa_insert"], error(ENOMEM)),
    ("xa_store", &["__xa_store"], XA_NO_MEMORY),
    ("alloc_workqueue", &[], NULL),

    ("dma_alloc_coherent", &["dma_alloc_attrs"], NULL),
    ("dma_map_page", &["dma_map_page_attrs"], DMA_MAPPING_ERROR),
    ("dma_pool_create", &["dma_pool_create_node"], NULL),
    ("dma_pool_alloc", &[], NULL),

    ("pci_enable_device", &[], error(EINVAL)),
    ("pci_request_regions", &[], error(EBUSY)),
    ("pci_iomap", &[], NULL),
    ("pci_alloc_irq_vectors", &["pci_alloc_irq_vectors_affinity"], error(ENOSPC)),
    ("pci_msix_alloc_irq_at", &[], NO_VECTOR),
    ("request_irq", &["request_threaded_irq"], error(ENOMEM)),
    ("auxiliary_device_add", &["__auxiliary_device_add"], error(ENOMEM)),

    ("alloc_etherdev", &["alloc_etherdev_mqs"], NULL),
    ("register_netdev", &[], error(ENOMEM)),
    ("netif_set_real_num_tx_queues", &[], error(ENOMEM)),
    ("netif_set_real_num_rx_queues", &[], error(ENOMEM)),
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
    ("rdma_user_mmap_io", &[], error(EAGAIN)),
    ("ib_copy_validate_udata_in", &["_ib_copy_validate_udata_in"], error(EFAULT)),
    ("ib_respond_udata", &["_ib_respond_udata"], error(EFAULT)),
    ("copy_from_user", &["_copy_from_user", "__arch_copy_from_user"], Failure::ReturnsSize),
    ("copy_to_user", &["_copy_to_user", "__arch_copy_to_user"], Failure::ReturnsSize),
];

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
}
