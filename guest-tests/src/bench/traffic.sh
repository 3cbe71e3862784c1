#!/bin/bash
# The guest's side of the traffic benchmarks. The arguments are a function call.
# eth0 and eth1 are MANA's ports, and eth2 and eth3 the two igb.
set -euo pipefail

declare -A subnet=([mana]=192.0.2 [igb]=198.51.100)

connect() {
    ip link set "$3" netns far
    ip address add "${subnet[$1]}.1/24" dev "$2"
    ip link set "$2" up
    ip -n far address add "${subnet[$1]}.2/24" dev "$3"
    ip -n far link set "$3" up
    until ping -c 1 -W 1 "${subnet[$1]}.2" >/dev/null; do :; done
}

prepare_tcp() {
    ip netns add far
    connect mana eth0 eth1
    connect igb eth2 eth3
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
    [ "$1" = mana ] || devices=(-a 0000:02:00.0 -a 0000:03:00.0 --iova-mode=pa)
    stdbuf -oL dpdk-testpmd -l 0-1 "${devices[@]}" -- --forward-mode=io --total-num-mbufs=8192 \
        --rxd=1024 --txd=1024 --burst=256 --mbcache=256 --tx-first --stats-period=2 >testpmd.log 2>&1 &
    local testpmd=$!
    grep -m 6 'Rx-pps' < <(exec tail --pid=$testpmd -n +1 -F testpmd.log 2>/dev/null) |
        awk 'NR > 4 { sum += $2 } END { print sum }' || { tail testpmd.log >&2 && false; }
    kill -INT $testpmd
    wait $testpmd
    rm testpmd.log
}

"$@"
