"""Bugs that Linux's drivers have had, each put back into 7.3.8."""

from dataclasses import dataclass

from edits import Change, Edit, NewFunction, Substitution


@dataclass(frozen=True)
class Bug:
    fix: str
    """The subject of the commit that has fixed it."""
    symptom: str
    """A `changed:` paragraph states the symptom if this matches it, in any case of letters."""
    changes: list[Change]
    cannot_show: str = ""
    """The reason, if no guest can show it."""


def drop(function: str, word: str, nth: int = 1, count: int = 1) -> Edit:
    return Edit(function, word, "replace", "", nth, count)


ZEROED_STACK = "Debian's config has the compiler zero each local variable, and zero is what the fix sets."
LEAK = r"leak|unreferenced"

NO_ROUNDING_TO_PAGES = drop("mana_get_rxbuf_cfg", "In the single-buffer", count=6)
UNALIGNED_BUFFERS: list[Change] = [
    Edit(
        "mana_get_rxbuf_size",
        "SKB_DATA_ALIGN",
        "replace",
        "return mtu + MANA_RXBUF_PAD + mana_get_rxbuf_headroom(apc);",
        count=4,
    ),
    Edit(
        "mana_get_rxbuf_cfg",
        "SKB_DATA_ALIGN",
        "replace",
        "*alloc_size = mtu + MANA_RXBUF_PAD + *headroom;",
        count=2,
    ),
]

BUGS = {
    "arm-page-type": Bug(
        "RDMA/mana_ib: use the correct page table index based on hardware page size",
        r"gdma_page_type",
        [Substitution(r"(order_base_2\(page_sz\) - )MANA_", r"\1")],
    ),
    "empty-send-list": Bug(
        "RDMA/mana_ib: initialize err for empty send WR lists",
        r"post_send",
        [Edit("mana_ib_post_send", "int err", "replace", "int err;")],
        cannot_show=ZEROED_STACK,
    ),
    "napi-cleanup": Bug(
        "net: mana: Fix error handling in mana_create_txq/rxq's NAPI cleanup",
        r"napi_disable|hrtimer|NULL pointer",
        [
            drop("mana_destroy_txq", "napi_synchronize", count=2),
            Edit(
                "mana_destroy_txq",
                "tx_cq.napi;",
                "after",
                "napi_synchronize(napi);\nnapi_disable_locked(napi);",
            ),
            drop("mana_destroy_rxq", "napi_disable_locked"),
            Edit(
                "mana_destroy_rxq",
                "xdp_rxq_info_is_reg",
                "before",
                "napi_disable_locked(napi);",
            ),
            drop("mana_destroy_txq", "netif_napi_del_locked"),
            Edit(
                "mana_destroy_txq",
                "mana_deinit_cq",
                "before",
                "netif_napi_del_locked(napi);",
            ),
            drop("mana_destroy_rxq", "netif_napi_del_locked"),
            Edit(
                "mana_destroy_rxq",
                "mana_deinit_cq",
                "before",
                "netif_napi_del_locked(napi);",
            ),
        ],
    ),
    "truesize": Bug(
        "net: mana: Fix RX skb truesize accounting",
        r"truesize|rmem_alloc|skmem",
        [NO_ROUNDING_TO_PAGES],
    ),
    "hwc-repost": Bug(
        "net: mana: Fix race of mana_hwc_post_rx_wqe and new hwc response",
        r"no.wqe|Command \S+ timed out",
        [
            drop("mana_hwc_handle_resp", "Must post", count=5),
            Edit(
                "mana_hwc_handle_resp",
                "complete(&",
                "after",
                "mana_hwc_post_rx_wqe(hwc->rxq, rx_req);",
            ),
        ],
    ),
    "arm-doorbell-mapping": Bug(
        "RDMA/mana_ib: use the correct page size for mapping user-mode doorbell page",
        r"mmap|(map|open)\w* .*(doorbell|device)",
        [Substitution(r"(vma, pfn, )PAGE_SIZE", r"\1gc->db_page_size")],
    ),
    "doorbell-per-packet": Bug(
        "net: mana: Batch ringing RX queue doorbell on receiving packets",
        r"\b(RQ|RX|receive)\b.*doorbells|doorbells.*\b(RQ|RX|receive)\b|RQ doorbell",
        [
            Substitution(
                r"mana_gd_post_work_request(\(rxq->gdma_rq)", r"mana_gd_post_and_ring\1"
            ),
            drop("mana_poll_rx_cq", "comp_read > 0", count=6),
        ],
    ),
    "qp-references": Bug(
        "RDMA/mana_ib: drain QP references after partial table insertion",
        r"use.after.free|refcount",
        [drop("mana_table_store_qp", "mana_table_drain_qp_ref")],
    ),
    "wqe-count": Bug(
        "net: mana: Use the correct WQE count for ringing RQ doorbell",
        r"wqe.(cnt|count)",
        [Substitution(r"(queue->head \* GDMA_WQE_BU_SIZE, )0", r"\g<1>1")],
    ),
    "empty-region": Bug(
        "RDMA/mana_ib: Ensure variable err is initialized",
        r"reg_mr|DESTROY_DMA_REGION",
        [Edit("mana_ib_gd_create_dma_region", "int err", "replace", "int err;")],
        cannot_show=ZEROED_STACK,
    ),
    "affinity-hint": Bug(
        "net: mana: Fix accessing freed irq affinity_hint",
        r"affinity_hint|free_irq",
        [
            drop("mana_gd_put_gic", "irq_update_affinity_hint"),
            Substitution(r"\birq_set_affinity_and_hint\(", "mana_irq_pin("),
            NewFunction(
                "mana_irq_setup_numa_aware",
                "static void mana_irq_pin(unsigned int irq, const struct cpumask *cpus)\n"
                "{\n\tcpumask_var_t mask;\n\n"
                "\tif (!alloc_cpumask_var(&mask, GFP_ATOMIC))\n\t\treturn;\n"
                "\tcpumask_copy(mask, cpus);\n\tirq_set_affinity_and_hint(irq, mask);\n"
                "\tfree_cpumask_var(mask);\n}",
            ),
        ],
    ),
    "double-fetch": Bug(
        "net: mana: Fix TOCTOU double-fetch of hwc_msg_id from DMA buffer",
        r"(invalid|wrong) msg_id|hwc_msg_id",
        [
            Edit(
                "mana_hwc_rx_event_handler",
                "Read msg_id once",
                "replace",
                "msg_id = resp->response.hwc_msg_id;",
                count=5,
            ),
            Substitution(r"(rx_req), (?:u16 )?msg_id\)", r"\1)"),
            Substitution(
                r"(test_bit\(|invalid msg_id.*, |hwc->caller_ctx \+ (?=.*\n.*verify_resp))msg_id",
                r"\1resp_msg->response.hwc_msg_id",
            ),
        ],
    ),
    "zero-mtu": Bug(
        "net: mana: Fall back to standard MTU when PF reports adapter_mtu of 0",
        r"MTU too small|adapter_mtu of",
        [
            Edit(
                "mana_gd_query_device_cfg",
                "adapter_mtu == 0",
                "replace",
                "if (resp.adapter_mtu < ETH_MIN_MTU + ETH_HLEN) {",
                count=12,
            ),
        ],
    ),
    "optional-access": Bug(
        "RDMA/mana_ib: ignore optional access flags for MRs",
        r"(relaxed|optional|reg.mr).*(EINVAL|Invalid argument)",
        [drop("mana_ib_reg_user_mr", "IB_ACCESS_OPTIONAL")],
    ),
    "jumbo-fragments": Bug(
        "net: mana: Switch to page pool for jumbo frames",
        r"(mtu|jumbo).*(ENOMEM|Cannot allocate)|Insufficient memory for new MTU|pre-allocate RX",
        [
            NewFunction(
                "mana_pre_alloc_rxbufs",
                "static void *mana_jumbo_frag(u32 size)\n"
                "{\n\tvoid *frag = netdev_alloc_frag(size);\n\n"
                "\tif (frag && page_size(virt_to_head_page(frag)) < size) {\n"
                "\t\tskb_free_frag(frag);\n\t\treturn NULL;\n\t}\n\treturn frag;\n}",
            ),
            Edit(
                "mana_pre_alloc_rxbufs",
                "dev_alloc_pages",
                "replace",
                "if (mpc->rxbpre_alloc_size > PAGE_SIZE) {\n"
                "\tva = mana_jumbo_frag(mpc->rxbpre_alloc_size);\n"
                "} else {\n\tpage = dev_alloc_page();\n\tva = page ? page_to_virt(page) : NULL;\n}\n"
                "if (!va)\n\tgoto error;\npage = virt_to_head_page(va);",
                count=5,
            ),
            Edit(
                "mana_get_rxfrag",
                "} else {",
                "before",
                "} else if (rxq->alloc_size > PAGE_SIZE) {\n"
                "\tva = mana_jumbo_frag(rxq->alloc_size);\n\tif (!va)\n\t\treturn NULL;\n"
                "\tpage = virt_to_head_page(va);",
            ),
            drop("mana_create_page_pool", "pprm.order"),
        ],
    ),
    "speed-file": Bug(
        "net: mana: Move current_speed debugfs file to mana_init_port()",
        r"current_speed",
        [
            drop("mana_init_port", '"current_speed"', count=2),
            Edit(
                "mana_probe_port",
                "netif_carrier_on",
                "after",
                'debugfs_create_u32("current_speed", 0400, apc->mana_port_debugfs, &apc->speed);',
            ),
        ],
    ),
    "hash-key-length": Bug(
        "RDMA/mana: Validate rx_hash_key_len",
        r"key.len|(long|oversized?) (\w+ )?key",
        [drop("mana_ib_cfg_vport_steering", "rx_hash_key_len >", count=3)],
    ),
    "more-entries": Bug(
        "RDMA/mana_ib: Fix a bug when the PF indicates more entries for registering memory on first packet",
        r"reg.mr.*(EPROTO|Protocol error)|how often \w*ADD_PAGES",
        [Substitution(r"(create_resp\.hdr\.status) != expected_status", r"\1")],
    ),
    "gso-first-sge": Bug(
        "net: mana: Fix oversized sge0 for GSO packets",
        r"sge.?0|first SGE|TX: CQE error|tx_cqe_err",
        [
            Edit(
                "mana_map_skb", "if (gso_hs", "replace", "sge0_len = skb_hlen;", count=6
            ),
            drop("mana_start_xmit", "int num_sge;", count=2),
            drop("mana_start_xmit", "mana_fix_skb_head", count=6),
            Substitution(r"(?s)/\* Handle the case when GSO.*?\n\}\n\n", ""),
        ],
    ),
    "adev-double-free": Bug(
        "net: mana: Fix possible double free in error handling path",
        r"double.free",
        [drop("add_adev", "madev is owned", count=2)],
    ),
    # Two later fixes leave room behind the frame, so the buffer gets its old size too.
    "rx-datasize": Bug(
        "net: mana: Fix Rx DMA datasize and skb_over_panic",
        r"skb_over_panic|datasize|truncated|oversized RX",
        [
            Edit(
                "mana_get_rxbuf_cfg",
                "*datasize = ",
                "replace",
                "*datasize = ALIGN(mtu + ETH_HLEN, 64);",
            ),
            *UNALIGNED_BUFFERS,
            NO_ROUNDING_TO_PAGES,
        ],
    ),
    "work-done": Bug(
        "net: mana: Fix race on per-CQ variable napi work_done",
        r"work_done|list_(add|del)|NAPI poll|budget",
        [
            drop("mana_poll", "int w;"),
            Edit(
                "mana_poll",
                "mana_cq_handler",
                "replace",
                "mana_cq_handler(cq, cq->gdma_cq);\nreturn min(cq->work_done, budget);",
                count=3,
            ),
        ],
    ),
    "dscp": Bug(
        "RDMA/mana_ib: Fix DSCP value in modify QP",
        r"traffic.class|dscp",
        [Substitution(r"(ah_attr\.grh\.traffic_class) >> 2", r"\1")],
    ),
    # It is left to the buffers that share a page, since the others now get whole pages.
    "arm-unaligned-atomic": Bug(
        "net: mana: Fix RX buf alloc_size alignment and atomic op panic",
        r"alignment fault|unaligned|alloc_size",
        UNALIGNED_BUFFERS,
    ),
    "stats-work": Bug(
        "net: mana: Init gf_stats_work before potential error paths in probe",
        r"flush_work|ODEBUG|gf_stats_work",
        [
            drop("mana_probe", "INIT_DELAYED_WORK", count=2),
            Edit(
                "mana_probe",
                "schedule_delayed_work",
                "before",
                "INIT_DELAYED_WORK(&ac->gf_stats_work, mana_gf_stats_work_handler);",
            ),
        ],
    ),
    "arm-doorbell-index": Bug(
        "RDMA/mana_ib: Allocate PAGE aligned doorbell index",
        r"alignment in \w*RESOURCE_RANGE",
        [
            Edit(
                "mana_gd_allocate_doorbell_page",
                "req.alignment",
                "replace",
                "req.alignment = 1;",
            )
        ],
    ),
    "doorbell-order": Bug(
        "net: mana: Fix doorbell out of order violation and avoid unnecessary doorbell rings",
        r"\bCQ\b.*doorbell|doorbell.*(\bCQ\b|order)",
        [
            drop("mana_cq_handler", "work_done_since_doorbell +="),
            drop("mana_cq_handler", "SET_ARM_BIT", count=3),
            Edit(
                "mana_cq_handler",
                "napi_complete_done(&",
                "replace",
                "arm = napi_complete_done(&cq->napi, w) ? SET_ARM_BIT : 0;",
                count=10,
            ),
            Edit("mana_cq_handler", "int w;", "before", "u8 arm = 0;"),
            Edit(
                "mana_cq_handler",
                "return w;",
                "before",
                "mana_gd_ring_cq(gdma_queue, arm);",
            ),
        ],
    ),
    "teardown-guards": Bug(
        "net: mana: Add NULL guards in teardown path to prevent panic on attach failure",
        r"NULL pointer|mana_chn_setxdp",
        [
            drop("mana_fence_rqs", "!apc->rxqs", count=3),
            Edit("mana_destroy_rxqs", "if (apc->rxqs)", "replace", "{"),
            Edit(
                "mana_dealloc_queues",
                "if (apc->rxqs)",
                "replace",
                "mana_chn_setxdp(apc, NULL);",
                count=2,
            ),
            Edit("mana_dealloc_queues", "if (apc->tx_qp)", "replace", "{"),
        ],
    ),
    # Despite the subject, what leaked was the array of IRQs, if the contexts got no memory.
    "irqs-leak-on-error": Bug(
        "net: mana: Fix irq_contexts memory leak in mana_gd_setup_irqs",
        LEAK,
        [
            Edit(
                "mana_gd_setup_irqs",
                "PTR_ERR(gic)",
                "after",
                "if (err == -ENOMEM && !i)\n\treturn err;",
            ),
        ],
    ),
    "no-master": Bug(
        "RDMA/mana_ib: Set correct device into ib",
        r"Failed to get netdev|mana_0.*(No such|not found|wasn't found)",
        [drop("mana_get_primary_netdev", "no upper device", count=4)],
    ),
    "shadow-overflow": Bug(
        "RDMA/mana_ib: Use safer allocation function()",
        r"shadow [rs]q|max_(send|recv)_wr",
        [Substitution(r"kvmalloc_array\(length, stride", "kvmalloc(length * stride")],
    ),
    "irqs-leak": Bug(
        "net: mana: Fix memory leak in mana_gd_setup_irqs",
        LEAK,
        [drop("mana_gd_setup_irqs", "kfree(start_irqs)")],
    ),
}
