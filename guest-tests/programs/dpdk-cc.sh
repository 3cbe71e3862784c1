#!/bin/sh
# Builds NAME from NAME.c against the guest's DPDK.
exec gcc -g1 -o "$1" "$1.c" -march=corei7 -include rte_config.h -I/usr/include/dpdk -I"/usr/include/$(uname -m)-linux-gnu/dpdk" \
    -lrte_eal -lrte_ethdev -lrte_log -lrte_mbuf -lrte_mempool
