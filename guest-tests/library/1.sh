# shellcheck shell=bash
# What `library = 1` gives every step; docs/library.md describes it.
#
# This is a released interface. Baselines name a failure by the text of its
# command, so that text is part of it. It is read for every step: define
# functions only.

# Under TCG, starting `sleep` takes tens of milliseconds, which cannot be skipped.
_manatest_nap() {
    [ -p "$MANATEST_SHELL/never" ] || mkfifo "$MANATEST_SHELL/never" 2>/dev/null || true
    read -r -t "$1" _ <>"$MANATEST_SHELL/never" || true
}

# Each try costs CPU time, which cannot be skipped.
await() {
    local _manatest_tries=0
    until "$@" >/dev/null 2>&1; do _manatest_nap "0.$((++_manatest_tries > 20 ? 5 : 1))"; done
}

within() {
    local _manatest_end=$((SECONDS + $1))
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS < _manatest_end)) || { echo "timed out after $1 s: ${*:2}" >&2 && return 1; }
        _manatest_nap 1
    done
}

# jq is slow to start, so the agent tries the filter first. A failure that `await` would not drop is still jq's.
device_is() {
    local _manatest_result
    _manatest_result=$(_MANATEST_FILTER=$1 manasim ctl status --json 2>/dev/null || true)
    case $_manatest_result in
    true | [0-9]*) echo "$_manatest_result" && return ;;
    false | null) [ -z "${_manatest_tries-}" ] || { echo "$_manatest_result" && return 1; } ;;
    esac
    manasim ctl status --json | jq -e "$1"
}

await_more() {
    local before
    before=$(device_is "$1")
    await device_is "$1 > $before + ${2:-0}"
}

# A patch that takes a feature away must not turn a pass into a skip.
skip_before() {
    if printf '%s\n' "$1" "$(uname -r)" | sort --version-sort --check=quiet; then
        echo "$2" >&2
        false "a kernel this new must have it"
    else
        skip "$2"
    fi
}

never_logged() {
    local log
    log=$(dmesg)
    if grep -F -e "$1" <<<"$log"; then exit 1; fi
}

skip_without_functions() {
    local name
    for name; do
        grep -w -m 1 "$name" /proc/kallsyms >/dev/null || skip "this build of the driver has no $name()"
    done
}

all_or_nothing() {
    local _manatest_shown
    _manatest_shown=$("$1")
    if "${@:2}"; then
        echo "${*:2}: done"
        [ "$("$1")" != "$_manatest_shown" ] || false "it succeeded, and nothing has changed"
    else
        echo "${*:2}: refused"
        [ "$("$1")" = "$_manatest_shown" ] || false "it failed, and something has changed"
    fi
}

unbind() { echo 0000:01:00.0 >/sys/bus/pci/drivers/mana/unbind; }

# Counts those to mana, and to the modules that it uses.
_manatest_count_references() {
    local module count
    _manatest_references=0
    for module in /sys/module/mana /sys/module/*/holders/mana; do
        module=${module%/holders/mana}
        if [ -e "$module/refcnt" ] && read -r count <"$module/refcnt"; then ((_manatest_references += count, 1)); fi
    done
}

_manatest_has_references() {
    _manatest_count_references
    test "$_manatest_references" "$@"
}

# Service work holds a reference to a module, however it ends.
through_service() {
    local idle
    if [ -e /sys/bus/pci/drivers/mana ] && [ ! -e /sys/module/mana/refcnt ]; then
        skip "only a mana module that can be unloaded shows when its service work ends"
    fi
    _manatest_count_references
    idle=$_manatest_references
    "$@"
    await _manatest_has_references -ne "$idle"
    until _manatest_has_references -eq "$idle"; do _manatest_nap 0.5; done
}

# These two start no program, so that the time between two looks can be skipped.
_manatest_count_devices() {
    local device
    _manatest_devices=0
    for device in /sys/bus/auxiliary/devices/mana* /sys/class/infiniband/* /sys/class/infiniband_verbs/uverbs*; do
        [ ! -e "$device" ] || ((++_manatest_devices))
    done
    _manatest_count_references
}

# Where service work holds a reference to the module, that tells of its very end.
_manatest_is_whole() {
    _manatest_count_devices
    ((_manatest_devices >= $1 && _manatest_references <= $2))
}

_manatest_runs_after() {
    local status
    status=$(manasim ctl status --json)
    [[ $status == *'"state":"running"'* && $status =~ \"generation\":([0-9]+) ]] && ((BASH_REMATCH[1] > $1))
}

recover_from() {
    local _manatest_devices _manatest_references _manatest_whole _manatest_generation
    _manatest_count_devices
    _manatest_whole=("$_manatest_devices" "$_manatest_references")
    [[ $(manasim ctl status --json) =~ \"generation\":([0-9]+) ]]
    _manatest_generation=${BASH_REMATCH[1]}
    "$@"
    until _manatest_is_whole "${_manatest_whole[@]}" && _manatest_runs_after "$_manatest_generation"; do _manatest_nap 1; done
    # The devices that were counted may have been the old ones.
    until _manatest_is_whole "${_manatest_whole[@]}"; do _manatest_nap 1; done
}

# The driver finds out by a timeout, which is shortened first.
lose_hwc() {
    manasim ctl hwc-timeout "${2:-5000}"
    await_more .requests
    manasim ctl "$1"
}

# virtio-fs refuses to freeze, and the serial ports of Linux 7.3 wake up without
# their host. So both are away meanwhile.
enter_sleep_state() {
    local shares functions function tag place status=0
    shares=$(findmnt -r -n -t virtiofs -o SOURCE,TARGET)
    functions=(/sys/bus/virtio/drivers/{virtiofs,virtio_console}/virtio[0-9]*)
    while read -r tag place; do umount "$(printf %b "$place")"; done <<<"$shares"
    for function in "${functions[@]}"; do echo "${function##*/}" >"${function%/*}/unbind"; done
    echo "$1" >/sys/power/state || status=1
    for function in "${functions[@]}"; do echo "${function##*/}" >"${function%/*}/bind"; done
    while read -r tag place; do mount -t virtiofs "$tag" "$(printf %b "$place")"; done <<<"$shares"
    return $status
}

can_sleep() { grep -w MANATEST_DISKS /proc/cmdline >/dev/null || skip "it needs guest.sleeps = true"; }

suspend_guest() {
    can_sleep
    echo deep >/sys/power/mem_sleep
    enter_sleep_state mem
}

# shellcheck disable=SC2120 # The mode is optional.
hibernate_guest() {
    can_sleep
    grep ^/dev/vdb /proc/swaps || { mkswap /dev/vdb && swapon /dev/vdb; }
    echo "${1:-platform}" >/sys/power/disk
    enter_sleep_state disk
}

# eth1 gets a namespace of its own, so that traffic must cross the device.
connect_ports() {
    [ -e /run/netns/far ] || ip netns add far
    [ ! -e /sys/class/net/eth1 ] || ip link set eth1 netns far
    ip address replace 192.0.2.1/24 dev eth0
    ip link set eth0 up
    ip -n far address replace 192.0.2.2/24 dev eth1
    ip -n far link set eth1 up
    ping -c 1 -w 30 192.0.2.2
}

address_eth0() {
    ip address add "192.0.2.$1/24" dev eth0
    ip address add "2001:db8::$1/64" dev eth0 nodad
    ip link set eth0 up
    ip link set lo up
}

# A counter that the driver lacks must not read as 0.
counter() {
    ethtool -S eth0 | awk -v name="$1" '
        $1 ~ name { sum += $2; found = 1 }
        END { if (!found) { print "no counter matches " name >"/dev/stderr"; exit 1 } printf "%.0f\n", sum }'
}

# shellcheck disable=SC2120 # The namespace is optional.
no_bad_packets() {
    local counts errors
    counts=$(${1:+ip netns exec "$1"} nstat -asz '*CsumErrors' '*InHdrErrors' '*InTruncatedPkts')
    grep TcpInCsumErrors <<<"$counts" >/dev/null
    errors=$(awk '!/^#/ && $2 != 0' <<<"$counts")
    [ -z "$errors" ] || echo "$errors"
    test -z "$errors"
}

has_ib() { test -e "/sys/class/infiniband/$1/ports"; }

lacks_ib() { test ! -e "/sys/class/infiniband/$1"; }

rdma_ready() { device_is '.rdma.queue_pairs[0].state == "RTS"' && ibv_devinfo -d mana_0; }

raise_eth0() {
    ip address replace 192.0.2.1/24 dev eth0
    ip link set eth0 up
    ip link set lo up
    await device_is '.rdma.addresses | index("192.0.2.1")'
}

listens() { rdma resource show cm_id | grep "LISTEN.*:$1 "; }

# The first vector is the HWC's, and any second one the first completion vector.
cq_cpu() {
    local irq
    irq=$(awk '/ mana_/ && ++seen <= 2 { irq = $1 + 0 } END { print irq }' /proc/interrupts)
    cat "/proc/irq/$irq/effective_affinity_list"
}

rping_works() {
    local cpu
    cpu=$(cq_cpu)
    taskset -c "$cpu" rping -s -a 192.0.2.1 -p 7000 -V -C 3 >rping-server.log 2>&1 &
    await listens 7000
    taskset -c "$cpu" rping -c -a 192.0.2.1 -p 7000 -V -C 3 >rping-client.log 2>&1
    wait $!
}
