# shellcheck shell=bash
# NVMe over RDMA within one guest, from eth0 and 192.0.2.1 to a target on eth1 and 192.0.2.2.

# Both are local addresses, and RDMA-CM must still go from one port to the other.
cross_ports() {
    local port peer mac
    ip rule show pref 100 | grep -q . || { ip rule add pref 100 lookup local && ip rule del pref 0; }
    for port in 0 1; do
        peer=192.0.2.$((2 - port))
        mac=$(<"/sys/class/net/eth$((1 - port))/address")
        ip address replace "192.0.2.$((port + 1))/24" dev "eth$port"
        ip link set "eth$port" up
        ip route replace "$peer" dev "eth$port" table "1$port"
        ip rule add pref "1$port" to "$peer" lookup "1$port" 2>/dev/null || true
        ip neighbour replace "$peer" lladdr "$mac" dev "eth$port"
    done
    await device_is '.rdma.addresses | index("192.0.2.1") and index("192.0.2.2")'
}

start_target() {
    local top=/sys/kernel/config/nvmet
    modprobe --all brd nvmet-rdma nvme-rdma
    mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
    mkdir "$top"/subsystems/disk{,/namespaces/1} "$top/ports/1"
    echo 1 >"$top/subsystems/disk/attr_allow_any_host"
    echo /dev/ram0 >"$top/subsystems/disk/namespaces/1/device_path"
    echo 1 >"$top/subsystems/disk/namespaces/1/enable"
    echo rdma >"$top/ports/1/addr_trtype"
    echo ipv4 >"$top/ports/1/addr_adrfam"
    echo 192.0.2.2 >"$top/ports/1/addr_traddr"
    echo 4420 >"$top/ports/1/addr_trsvcid"
    listen
}

# The target does not do that again by itself when its device has come back.
listen() {
    rm -f /sys/kernel/config/nvmet/ports/1/subsystems/disk
    ln -s /sys/kernel/config/nvmet/{subsystems/disk,ports/1/subsystems/}
}

connect() {
    local route=transport=rdma,host_traddr=192.0.2.1,traddr=192.0.2.2,trsvcid=4420
    echo "$route,nqn=disk,queue_size=32,reconnect_delay=1" >/dev/nvme-fabrics
    await disk
}

start_both() {
    grep -w mana_ib_map_mr_sg /proc/kallsyms || skip "the driver has no fast registration"
    cross_ports
    start_target
    connect
}

disconnect() { echo 1 | tee /sys/class/nvme/*/delete_controller; }

disk() { ls /dev/nvme*n1; }

# Small blocks travel in the commands. Large ones need a registration, and a READ by the target.
write_and_compare() {
    head -c 2M /dev/urandom >data
    dd if=data of="$(disk)" bs=4K count=16 oflag=direct status=none
    dd if=data of="$(disk)" bs=512K skip=65536 seek=65536 iflag=skip_bytes oflag=direct,seek_bytes status=none
    cmp -n 2M data <(dd if=/dev/ram0 bs=1M iflag=direct status=none)
    compare
}

compare() { cmp data <(dd if="$(disk)" bs=256K count=8 iflag=direct status=none); }
