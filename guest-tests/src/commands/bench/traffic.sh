#!/bin/bash
# The guest's side of the traffic benchmarks. The arguments are a function call.
# eth0 and eth1 are MANA's ports, and eth2 and eth3 the two igb.
set -euo pipefail

declare -A subnet=([mana]=192.0.2 [igb]=198.51.100 [veth]=203.0.113)

connect() {
    ip link set "$3" netns far
    ip address add "${subnet[$1]}.1/24" dev "$2"
    ip link set "$2" up
    ip -n far address add "${subnet[$1]}.2/24" dev "$3"
    ip -n far link set "$3" up
    until ping -c 1 -W 1 "${subnet[$1]}.2" >/dev/null; do :; done
}

connect_nics() {
    ip netns add far
    connect mana eth0 eth1
    connect igb eth2 eth3
}

# veth gets the offloads that MANA has on.
prepare_tcp() {
    ip link add veth0 type veth peer name veth1
    for end in veth0 veth1; do ethtool -K $end rx on tx on sg on tso on gso on gro on; done
    connect_nics
    connect veth veth0 veth1
}

measure_tcp() {
    exec 3< <(exec ip netns exec far iperf3 --server --one-off --forceflush)
    grep -m 1 'Server listening' <&3 >/dev/null
    iperf3 --json --omit 1 --time 4 --client "${subnet[$1]}.2" |
        jq -e '.end.sum_received.bits_per_second / 1e6'
}

prepare_dpdk() {
    echo 256 >/proc/sys/vm/nr_hugepages
    modprobe uio_pci_generic
    for function in 0000:02:00.0 0000:03:00.0; do
        echo uio_pci_generic >"/sys/bus/pci/devices/$function/driver_override"
        echo "$function" >/sys/bus/pci/drivers/igb/unbind
        echo "$function" >/sys/bus/pci/drivers_probe
    done
}

# Frames of 64 bytes circle through both ports, 256 in each direction. testpmd
# prints each port's rate every two seconds; the figure is the sum of the third.
measure_dpdk() {
    local devices=(-a 0000:01:00.0 --iova-mode=va)
    [ "$1" != igb ] || devices=(-a 0000:02:00.0 -a 0000:03:00.0 --iova-mode=pa)
    [ "$1" != ring ] || devices=(--no-pci --vdev=net_ring0 --vdev=net_ring1)
    stdbuf -oL dpdk-testpmd -l 0-1 "${devices[@]}" -- --forward-mode=io --total-num-mbufs=8192 \
        --rxd=1024 --txd=1024 --burst=256 --mbcache=256 --tx-first --stats-period=2 >testpmd.log 2>&1 &
    local testpmd=$!
    grep -m 6 'Rx-pps' < <(exec tail --pid=$testpmd -n +1 -F testpmd.log 2>/dev/null) |
        awk 'NR > 4 { sum += $2 } END { print sum }' || { tail testpmd.log >&2 && false; }
    kill -INT $testpmd
    wait $testpmd
    rm testpmd.log
}

# The frames go from one port to the other, in RoCE's MTU of 1024 bytes.
prepare_rdma() {
    modprobe rdma_rxe
    connect_nics
    rdma link add rxe0 type rxe netdev eth2
    ip netns exec far rdma link add rxe1 type rxe netdev eth3
}

# perftest NIC TOOL OPTION...: prints the row of results.
perftest() {
    local near=(-d mana_0 -i 1) far=(-d mana_0 -i 2) network=c000:020
    [ "$1" = mana ] || near=(-d rxe0 -i 1) far=(-d rxe1 -i 1) network=c633:640
    gid() { basename "$(grep -l "$network$1$" "/sys/class/infiniband/$3/ports/$5/gids"/*)"; }
    ip netns exec far "${@:2}" -F "${far[@]}" -x "$(gid 2 "${far[@]}")" >/dev/null &
    until ss -N far -Hltn | grep :18515 >/dev/null; do kill -0 $!; done
    "${@:2}" -F "${near[@]}" -x "$(gid 1 "${near[@]}")" "${subnet[$1]}.2" | grep -A 1 '#bytes' | tail -n 1
    wait $!
}

# Each takes a few seconds.
measure_rdma_write() {
    local -A messages=([mana]=30000 [igb]=500)
    perftest "$1" ib_write_bw --size=65536 --noPeak --iters="${messages[$1]}" | awk '{ print $4 }'
}

# Half of the median round trip.
measure_rdma_write_latency() {
    perftest "$1" ib_write_lat --size=2 --iters=500 | awk '{ print $5 }'
}

"$@"
