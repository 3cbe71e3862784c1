# shellcheck shell=bash
# XDP on eth0. It needs load.py and bpf.py.

attach() {
    python3 load.py "$1" "/sys/fs/bpf/$1"
    ip -force link set eth0 xdpdrv pinned "/sys/fs/bpf/$1"
}

# Nobody answers this ping from eth1: the request itself comes back.
request_comes_back() {
    exec 3< <(exec ip netns exec far tcpdump -lnp -Q in -c 1 -i eth1 ether src 02:4d:41:4e:41:01 and icmp 2>&1)
    grep -m 1 'listening on' <&3
    ip netns exec far ping -b -c 1 -W 0.1 192.0.2.255 || true
    grep -m 1 'ICMP echo request' <&3
}
