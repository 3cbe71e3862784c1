"""The smallest fix of each open defect, patches that change nothing that matters, and hard cases."""

from edits import IB, Addition, Change, Edit, NewFunction, Substitution

IGNORE_PD_ERROR = Edit(
    "mana_ib_dealloc_pd",
    "mana_gd_destroy_pd",
    "after",
    "err = 0; /* nobody can try again */",
)

# It comes before that of "lost-reset", whose lines must lie within its lock.
LOCK_THE_RESET: list[Change] = [
    Edit(
        "mana_serv_reset",
        "driver_data",
        "before",
        "device_lock(&pdev->dev);\ngc = pci_get_drvdata(pdev);\n"
        "if (!gc) {\n\tdevice_unlock(&pdev->dev);\n\treturn;\n}",
    ),
    Edit(
        "mana_serv_reset",
        "mana_serv_rescan",
        "before",
        "device_unlock(&pdev->dev);",
        nth=2,
    ),
    Edit("mana_serv_reset", "GC_IN_SERVICE", "after", "device_unlock(&pdev->dev);"),
]

NO_SERVICE_IN_THE_PROBE = Edit(
    "mana_pci_schedule_serv_work",
    "test_and_set_bit",
    "before",
    "if (!device_is_bound(gc->dev))\n\treturn -EAGAIN;",
)

FIXES: dict[str, list[Change]] = {
    "counters-lost": [
        Edit(
            "mana_get_stats64",
            "port_is_up",
            "before",
            "netdev_stats_to_stats64(st, &ndev->stats);",
        ),
        Edit(
            "mana_dealloc_queues",
            "mana_destroy_rxqs",
            "before",
            "for (i = 0; apc->tx_qp && i < apc->num_queues; i++)\n"
            "\tndev->stats.tx_packets += apc->tx_qp[i]->txq.stats.packets;",
        ),
    ],
    "dead-stack": [
        Edit(
            "mana_hwc_send_request",
            "mana_hwc_put_msg_index",
            "before",
            "hwc->caller_ctx[msg_id].output_buf = NULL;",
        ),
        Edit(
            "mana_hwc_handle_resp",
            "test_bit",
            "replace",
            "if (!hwc->caller_ctx[msg_id].output_buf) {",
        ),
    ],
    "down-in-reset": [
        Edit(
            "mana_close",
            "port_is_up",
            "before",
            "apc->port_st_save = false;",
        ),
    ],
    "early-completion": [
        Edit(
            "mana_gd_process_eqe", "cq_table", "before", "if (!gc->cq_table)\n\tbreak;"
        ),
    ],
    "eq-region-leak": [
        Edit(
            "mana_gd_create_mana_eq",
            "mana_gd_create_eq(",
            "after",
            "if (err)\n\tmana_gd_destroy_dma_region(gc, gmi->dma_region_handle);",
        ),
    ],
    "failed-destroy": [IGNORE_PD_ERROR],
    "failed-user-destroy": [
        IGNORE_PD_ERROR,
        Edit(
            "mana_ib_dereg_mr",
            "mana_ib_gd_destroy_mr",
            "after",
            "err = 0; /* nor here */",
        ),
    ],
    "flr-config": [
        Edit(
            "mana_pci_dev_reset",
            "pcie_flr",
            "replace",
            "struct pci_dev *function = to_pci_dev(gc->dev);\nint err;\n"
            "pci_save_state(function);\nerr = pcie_flr(function);\n"
            "pci_restore_state(function);\nreturn err;",
        ),
    ],
    "gsi-receive-error": [
        Edit(
            "handle_ud_rq_cqe",
            "IB_WC_SUCCESS",
            "after",
            "if (rdma_cqe->ud_send.vendor_error)\n"
            "\tshadow_wqe->header.error_code = IB_WC_GENERAL_ERR;",
        ),
    ],
    "hwc-destroy-race": [
        Edit(
            "mana_hwc_destroy_channel",
            "mana_smc_teardown_hwc",
            "after",
            "synchronize_rcu();",
        ),
    ],
    "late-reply": [
        Edit(
            "mana_hwc_send_request",
            "hwc_msg_id = ",
            "after",
            "if (!req_msg->activity_id)\n\treq_msg->activity_id = get_random_u32();",
        ),
        Edit(
            "mana_hwc_handle_resp",
            "caller_ctx + msg_id",
            "before",
            "struct gdma_req_hdr *asked = hwc->txq->msg_buf->reqs[msg_id].buf_va;\n"
            "if (resp_msg->activity_id != asked->activity_id) {\n"
            "\tmana_hwc_post_rx_wqe(hwc->rxq, rx_req);\n\treturn;\n}",
        ),
    ],
    "lost-link": [
        Edit("mana_probe", "mana_attach(", "after", "netif_carrier_on(ac->ports[i]);")
    ],
    "no-ports": [
        Edit(
            "mana_probe",
            "ac->bm_hostmode = ",
            "before",
            "if (!num_ports) {\n\terr = -EINVAL;\n\tgoto out;\n}",
        ),
    ],
    "no-vectors": [
        Edit(
            "mana_gd_query_max_resources",
            "mana_gd_msix_can_alloc_dyn",
            "before",
            "if (!resp.max_msix)\n\treturn -ENOSPC;",
            nth=2,
        ),
    ],
    "null-cq-table": [
        Edit(
            "mana_gd_detach_cq",
            "Check if CQ",
            "before",
            "if (!gc->cq_table)\n\treturn attached;",
        ),
    ],
    "service-in-probe": [NO_SERVICE_IN_THE_PROBE],
    "stats-in-probe": [NO_SERVICE_IN_THE_PROBE],
    "tx-drain": [
        Edit(
            "mana_dealloc_queues",
            "120 * HZ",
            "replace",
            "unsigned long timeout = jiffies + 30 * HZ;",
        ),
    ],
    "ucontext-doorbell": [
        Edit(
            "mana_ib_alloc_ucontext",
            "ib_respond_udata",
            "after",
            "if (ret)\n\tmana_gd_destroy_doorbell_page(gc, doorbell_page);",
        ),
    ],
    "xdp-memory-model": [
        Edit(
            "mana_create_rxq",
            "MEM_TYPE_PAGE_POOL",
            "replace",
            "err = xdp_rxq_info_reg_mem_model(&rxq->xdp_rxq, MEM_TYPE_PAGE_POOL, rxq->page_pool);\n"
            "if (err) {\n\tnetif_napi_del_locked(&cq->napi);\n\tgoto out;\n}",
            count=2,
        ),
    ],
    "suspend-in-reset": [
        Edit(
            "mana_serv_func",
            "mana_do_service",
            "replace",
            "{\n\textern unsigned int lock_system_sleep(void);\n"
            "\textern void unlock_system_sleep(unsigned int);\n"
            "\tunsigned int flags = lock_system_sleep();\n\n"
            "\tmana_do_service(mns_wk->type, pdev);\n\tunlock_system_sleep(flags);\n}",
        ),
    ],
    "unbind-in-reset": LOCK_THE_RESET,
    "unbind-in-teardown": LOCK_THE_RESET,
    "lost-reset": [
        Edit(
            "mana_pci_schedule_serv_work",
            "EBUSY",
            "before",
            "set_bit(GC_IN_SERVICE + 1, &gc->flags);",
        ),
        Edit(
            "mana_serv_reset",
            "mana_gd_resume",
            "before",
            "clear_bit(GC_IN_SERVICE + 1, &gc->flags);",
        ),
        Edit(
            "mana_serv_reset",
            "clear_bit(GC_IN_SERVICE,",
            "after",
            "if (test_and_clear_bit(GC_IN_SERVICE + 1, &gc->flags))\n"
            "\tmana_schedule_serv_work(gc, GDMA_EQE_HWC_RESET_REQUEST);",
        ),
    ],
    "recovery-after-removal": [
        Edit(
            "mana_serv_rescan",
            "pci_lock_rescan_remove",
            "after",
            "if (!device_is_registered(&pdev->dev))\n\tgoto out;",
        ),
    ],
    "recovery-storm": [
        Edit(
            "mana_recovery_delayed_func",
            "while",
            "replace",
            "if (!list_empty(&work->dev_list)) {",
        ),
    ],
    "remove-in-fpga": [
        Edit("mana_serv_fpga", "pci_lock_rescan_remove", "after", "pci_dev_get(pdev);")
    ],
    "spare-rx-page": [
        Edit(
            "mana_rx_skb",
            "} else {",
            "before",
            "} else if (rxq->frag_count > 1) {\n\tput_page(virt_to_head_page(buf_va));",
        )
    ],
    "rings-freed": [
        Edit(
            "mana_hwc_destroy_channel", "max_num_cqs > 0", "replace", "if (hwc->txq) {"
        ),
    ],
    "failed-attach": [
        Edit(
            "mana_change_mtu",
            "old_mtu);",
            "after",
            "mana_pre_dealloc_rxbufs(mpc);\nmana_attach(ndev);",
        ),
    ],
    "second-resume": [
        Edit(
            "mana_gd_resume",
            "mana_probe",
            "replace",
            "err = mana_probe(&gc->mana, gc->mana.driver_data);",
        ),
    ],
    "service-flag-stuck": [
        Edit(
            "mana_serv_fpga",
            "no parent bus",
            "after",
            "clear_bit(GC_IN_SERVICE, &((struct gdma_context *)pci_get_drvdata(pdev))->flags);",
        ),
    ],
    "sticky-timeout": [
        Edit("mana_hwc_send_request", "hwc_timeout > 1", "replace", "", count=2)
    ],
    "table-overflow": [
        Edit(
            "mana_init_port",
            "mana_query_vport_cfg",
            "before",
            "u32 room = apc->indir_table_sz;",
        ),
        Edit(
            "mana_init_port",
            "max_queues = min_t",
            "before",
            "if (room && apc->indir_table_sz > room)\n\tapc->indir_table_sz = room;",
        ),
    ],
}

HARMLESS: dict[str, list[Change]] = {
    "comment": [Edit("mana_start_xmit", "port_is_up", "before", "/* A remark. */")],
    "message": [
        Edit(
            "mana_gd_probe",
            "mana_gd_setup(",
            "before",
            'dev_info(&pdev->dev, "setting up\\n");',
        ),
    ],
    "guard": [
        Edit(
            "mana_ib_dereg_mr",
            "mr->umem",
            "before",
            "if (WARN_ON(!mr))\n\treturn -EINVAL;",
        )
    ],
    "delay": [Edit("mana_attach", "mana_init_port(", "before", "msleep(5);")],
    "reorder": [
        Edit("mana_ib_remove", "xa_destroy", "replace", ""),
        Edit("mana_ib_remove", "dma_pool_destroy", "replace", ""),
        Edit(
            "mana_ib_remove",
            "ib_dealloc_device",
            "before",
            "xa_destroy(&dev->qp_table_wq);",
        ),
        Edit(
            "mana_ib_remove",
            "ib_dealloc_device",
            "before",
            "dma_pool_destroy(dev->av_pool);",
        ),
    ],
    # GCC would inline these two new functions, and so might give the old code.
    "qp-helper": [
        NewFunction(
            "mana_ib_create_rc_qp",
            "static noinline void mana_ib_undo_queues(struct mana_ib_dev *mdev,\n"
            "\t\t\t\t\t struct mana_ib_queue *queues, int made)\n"
            "{\n\tfor (; made > 0; made--)\n"
            "\t\tmana_ib_destroy_queue(mdev, &queues[made - 1]);\n}",
        ),
        *(
            Edit(
                f"mana_ib_create_{kind}_qp",
                "while (i--",
                "replace",
                f"mana_ib_undo_queues(mdev, qp->{kind}_qp.queues, i);",
                count=2,
            )
            for kind in ("rc", "uc", "ud")
        ),
    ],
    "tx-helper": [
        NewFunction(
            "mana_start_xmit",
            "static noinline void mana_count_sent(struct mana_stats_tx *stats, int frames, int bytes)\n"
            "{\n\tu64_stats_update_begin(&stats->syncp);\n"
            "\tstats->bytes += bytes;\n\tstats->packets += frames;\n"
            "\tu64_stats_update_end(&stats->syncp);\n}",
        ),
        Edit(
            "mana_start_xmit",
            "tx_stats = ",
            "replace",
            "mana_count_sent(tx_stats, num_gso_seg, len + gso_hs * (num_gso_seg - 1));",
            nth=2,
            count=5,
        ),
    ],
    # Each failure cleans up for itself.
    "mr-no-ladder": [
        Edit("mana_ib_reg_user_mr", "err_dma_region:", "replace", "", count=9),
        Edit(
            "mana_ib_reg_user_mr",
            "goto err_free",
            "replace",
            "kfree(mr);\nreturn ERR_PTR(err);",
        ),
        Edit(
            "mana_ib_reg_user_mr",
            "goto err_umem",
            "replace",
            "ib_umem_release(mr->umem);\nkfree(mr);\nreturn ERR_PTR(err);",
        ),
        Edit(
            "mana_ib_reg_user_mr",
            "mana_ib_gd_create_mr",
            "replace",
            "err = mana_ib_gd_create_mr(dev, mr, &mr_params);\nif (err) {\n"
            "\tmana_gd_destroy_dma_region(mdev_to_gc(dev), dma_region_handle);\n"
            "\tib_umem_release(mr->umem);\n\tkfree(mr);\n\treturn ERR_PTR(err);\n}",
            count=3,
        ),
    ],
    "refill-inverted": [
        Substitution(
            r"(?s)if \(!rxoob->from_pool [^\n]*\n(.*?)\t\} else \{\n(.*?)\t\}\n",
            r"if (rxq->frag_count != 1 && rxoob->from_pool) {\n\2\t} else {\n\1\t}\n",
        ),
    ],
    "mtu-early-return": [
        Edit(
            "mana_change_mtu",
            "goto out",
            "replace",
            "mana_pre_dealloc_rxbufs(mpc);\nreturn err;",
        ),
        Edit("mana_change_mtu", "out:", "replace", ""),
    ],
}

LEAK_A_RING = (
    "struct gdma_queue_spec ring = { .type = GDMA_CQ, .queue_size = EQ_SIZE };\n"
    "\tstruct gdma_queue *lost;\n\n"
    "\tif (!mana_gd_create_mana_wq_cq(gd, &ring, &lost))\n\t\tkfree(lost);"
)

# Patches that are easy to misjudge.
HARD_CASES: dict[str, list[Change]] = {
    # These change no verdict.
    "rename": [
        Substitution(r"\bmana_serv_func\b", "mana_service_work"),
        Substitution(r"\bmana_ib_remove\b", "mana_ib_let_go"),
    ],
    "reworded-messages": [
        Substitution(r'"MANA reset cycle', '"Servicing:'),
        Substitution(r'"MANA service:', '"Servicing:'),
        Substitution(r'"(Start|Recv) MANA \w+', r'"\1 servicing,'),
        Substitution(r'"Already in \w+', '"Busy'),
    ],
    "false-fixed": [Substitution(r'"Unexpected mana \w+ \w+', '"Not our reply')],
    # It goes on top of bug-in-xmit, and moves that line.
    "line-shift": [Edit("mana_open", "mana_alloc_queues", "before", "/* A remark. */")],
    # These are sound fixes of no-vectors and failed-attach.
    "fix-other-errno": [
        Edit(
            "mana_gd_query_max_resources",
            "mana_gd_msix_can_alloc_dyn",
            "before",
            "if (!resp.max_msix)\n\treturn -EINVAL;",
            nth=2,
        ),
    ],
    "fix-by-retry": [
        Edit(
            "mana_change_mtu",
            "mana_attach(",
            "after",
            "if (err) {\n\tmana_pre_dealloc_rxbufs(mpc);\n\terr = mana_attach(ndev);\n}",
        ),
    ],
    # These are regressions.
    "bug-in-xmit": [
        Edit("mana_start_xmit", "gdma_sq = ", "before", "BUG_ON(skb->len);")
    ],
    "more-leaks": [
        Edit(
            "mana_create_eq",
            "mana_destroy_eq",
            "before",
            f"for (i = 0; i < 8; i++) {{\n\t{LEAK_A_RING}\n}}",
        ),
    ],
    "fix-hides-leak": [
        Edit(
            "mana_probe",
            "ac->bm_hostmode = ",
            "before",
            f"if (!num_ports) {{\n\t{LEAK_A_RING}\n\terr = -EINVAL;\n\tgoto out;\n}}",
        ),
    ],
    "twin-warning": [
        *FIXES["xdp-memory-model"],
        Edit(
            "mana_create_rxq",
            "napi_enable_locked",
            "before",
            "WARN_ON(rxq->datasize > PAGE_SIZE);",
        ),
    ],
    "module-does-not-load": [
        Edit(
            "mana_driver_init",
            "debugfs_create_dir",
            "before",
            "if (num_online_cpus())\n\treturn -EINVAL;",
        ),
    ],
    "dead-probe": [
        Edit(
            "mana_probe",
            '"num_vports"',
            "before",
            "if (num_ports)\n\treturn -ENODEV;",
        ),
    ],
    "unchecked-kzalloc": [
        Edit(
            "mana_shaper_set",
            "mana_query_link_cfg",
            "before",
            "{\n\tchar *note = kzalloc(32, GFP_KERNEL);\n\n\tnote[0] = 'x';\n"
            '\tnetdev_info(binding->netdev, "%s\\n", note);\n\tkfree(note);\n}',
        ),
    ],
    # The device does not know this version.
    "newer-request": [
        Substitution(r"(struct mana_config_vport_req \{[^}]*)", r"\1\tu64 later;\n"),
        Edit(
            "mana_cfg_vport",
            "req.pdid",
            "after",
            "req.hdr.req.msg_version = GDMA_MESSAGE_V2;",
        ),
    ],
    # It breaks nothing.
    "other-behaviour": [
        Edit("mana_open", "mana_alloc_queues", "before", "msleep(25000);"),
        Edit("mana_open", "mana_alloc_queues", "before", 'netdev_err(ndev, "opens");'),
        Substitution(r"(#define DEF_TX_BUFFERS_PER_QUEUE) \d+", r"\1 512"),
    ],
    "use-after-free": [
        Edit(
            "mana_shaper_set",
            "mana_query_link_cfg",
            "before",
            "{\n\tchar *note = kzalloc(32, GFP_KERNEL);\n\n\tif (!note)\n\t\treturn -ENOMEM;\n"
            '\tkfree(note);\n\tnetdev_info(binding->netdev, "%d\\n", READ_ONCE(*note));\n}',
        ),
    ],
    "sleep-in-xmit": [
        Edit(
            "mana_start_xmit",
            "skb_cow_head",
            "before",
            "kfree(kzalloc(skb->len, GFP_KERNEL));",
        ),
    ],
    "under-no-option": [
        Edit(
            "mana_start_xmit",
            "skb_cow_head",
            "before",
            "#ifdef CONFIG_NO_SUCH\nBUG();\n#endif",
        ),
    ],
    # A build that ignores Kconfig does not see what these break.
    "kconfig-only": [Substitution(r"(depends on .*MICROSOFT_MANA)", r"\1 && BROKEN")],
    "new-file-never-built": [
        Addition(
            f"{IB}/Kconfig",
            "\nconfig MANA_INFINIBAND_EXTRA\n\tdef_bool y\n\tdepends on MANA_INFINIBAND\n",
        ),
        Addition(
            f"{IB}/Makefile", "mana_ib-$(CONFIG_MANA_INFINIBAND_EXTRA) += extra.o\n"
        ),
        Addition(f"{IB}/extra.c", "int mana_ib_extra(void)\n{\n\tthis is no C;\n}\n"),
    ],
}
