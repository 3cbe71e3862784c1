//! The kernel's functions that no rule fails.
//!
//! They return nothing, or a fact, or an error only on a caller's mistake, or one that callers are
//! told to ignore. A `*` stands for the rest of a name.

/// What the compiler and the kernel's hardening add.
const CHECKS: &str = "
    __fentry__ __x86_* __SCT__* __asan_* __hwasan_* __kasan_* __msan_* __tsan_* __ubsan_* __sanitizer_*
    __gcov_* __stack_chk_fail __fortify_* __check_object_size __list_add_valid* __list_del_entry_valid*
    __might_* __cant_* __warn_printk refcount_warn_saturate dump_stack __traceiter_* __copy_overflow";

const MESSAGES: &str = "
    _printk _dev_* __dynamic_* ___ratelimit net_ratelimit netdev_printk netdev_emerg netdev_alert netdev_crit
    netdev_err netdev_warn netdev_notice netdev_info ibdev_* dev_err_probe dev_driver_string print_hex_dump
    do_trace_netlink_extack bpf_warn_invalid_xdp_action debugfs_* seq_printf seq_puts seq_putc seq_write
    __seq_puts sysfs_emit* ethtool_puts ethtool_sprintf";

const BYTES_AND_BITS: &str = "
    memcpy* memmove memset* memcmp memchr* __memcpy* __memmove __memset*
    strlen strnlen strcmp strncmp strcpy strncpy strchr sized_strscpy sprintf snprintf scnprintf
    __bitmap_* _find_* __sw_hweight* csum_* sort get_random_* rep_stos_alternative __arch_clear_user
    simple_read_from_buffer is_vmalloc_addr pgprot_writecombine";

const LOCKS_AND_TASKS: &str = "
    _raw_* queued_spin_lock_slowpath mutex_* __mutex_init down down_read down_write up up_read up_write
    __init_rwsem __rcu_read_* synchronize_* call_rcu kvfree_call_rcu rcu_barrier __local_bh_*
    rtnl_lock rtnl_unlock rtnl_trylock rtnl_is_locked cpus_read_lock cpus_read_unlock
    complete complete_all wait_for_completion* __init_swait_queue_head __init_waitqueue_head __wake_up
    init_wait_entry prepare_to_wait* finish_wait schedule schedule_timeout* preempt_schedule* __cond_resched
    queue_work_on queue_delayed_work_on mod_delayed_work_on cancel_work* cancel_delayed_work* enable_work
    enable_delayed_work disable_work* disable_delayed_work* flush_work flush_delayed_work __flush_workqueue
    drain_workqueue timer_* init_timer_key add_timer mod_timer msleep usleep_range_state __udelay __const_udelay
    ktime_get* sched_clock __msecs_to_jiffies __usecs_to_jiffies jiffies_to_* cpumask_local_spread
    sched_numa_hop_mask try_module_get __module_get module_put";

const RELEASES: &str = "
    kfree kfree_sensitive kvfree vfree bitmap_free free_* __free_pages __folio_put __put_devmap_managed_*
    kmem_cache_free kmem_cache_destroy devm_kfree destroy_workqueue ida_free ida_destroy idr_remove idr_destroy
    xa_erase __xa_erase xa_destroy sg_free_table dma_free_* dma_unmap_* dma_pool_free dma_pool_destroy
    page_pool_destroy page_pool_put_* put_device device_del consume_skb napi_consume_skb dev_kfree_skb_*
    sk_skb_reason_drop xdp_return_* bpf_prog_put unregister_* auxiliary_driver_unregister ib_dealloc_device
    ib_umem_release ib_unregister_device iounmap pci_iounmap pci_release_regions pci_free_irq_vectors
    pci_msix_free_irq pci_disable_* pci_unregister_driver pci_dev_put";

/// `dma_set_coherent_mask()` cannot fail with the mask that `dma_set_mask()` has taken.
const DEVICES: &str = "
    __dma_sync_* dma_set_coherent_mask __irq_apply_affinity_hint get_device auxiliary_device_init pci_dev_get
    pci_irq_vector pci_msix_can_alloc_dyn pci_msix_vec_count pci_set_master pci_vfs_assigned pci_num_vf
    pci_lock_rescan_remove pci_unlock_rescan_remove pci_rescan_bus pci_stop_and_remove_bus_device*
    xa_load xa_find xa_find_after idr_find sg_next sg_init_*";

const NETWORK: &str = "
    napi_enable* napi_disable* napi_complete_done napi_schedule_prep __napi_schedule* napi_gro_receive
    gro_receive_skb netif_napi_* __netif_napi_del* netif_queue_set_napi netif_carrier_* netif_device_*
    netif_tx_* netif_schedule_queue netif_set_tso_max_* __netdev_notify_peers netdev_notify_peers
    netdev_master_upper_dev_get* netdev_rss_key_fill netdev_stats_to_stats64 netdev_update_features
    dev_addr_mod eth_type_trans net_dim* dql_* sk_tx_queue_get __skb_get_hash* skb_put skb_push skb_pull
    skb_trim skb_add_rx_frag* skb_tstamp_tx skb_dequeue* skb_queue_* bpf_dispatcher_xdp_func bpf_prog_add
    xdp_do_flush xdp_master_redirect xdp_set_features_flag* __xdp_rxq_info_reg xdp_rxq_info_is_reg
    xdp_rxq_info_unreg*";

const RDMA: &str = "
    __rdma_block_iter_* ib_set_device_ops ib_query_port ib_get_eth_speed ib_dispatch_event
    _ib_copy_validate_udata_cm_fail";

pub fn is_listed(symbol: &str) -> bool {
    let lists = [
        CHECKS,
        MESSAGES,
        BYTES_AND_BITS,
        LOCKS_AND_TASKS,
        RELEASES,
        DEVICES,
        NETWORK,
        RDMA,
    ];
    let mut names = lists.into_iter().flat_map(str::split_whitespace);
    names.any(|name| match name.strip_suffix('*') {
        Some(start) => symbol.starts_with(start),
        None => symbol == name,
    })
}
