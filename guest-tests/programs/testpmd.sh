# shellcheck shell=bash disable=SC2034 # The steps use the variables.
# Drives a testpmd that runs on from step to step, reading the pipe `in` and writing `out`.

# testpmd gets the first port, and the kernel keeps the second.
port0=(-l 0-1 -a '0000:01:00.0,mac=02:4d:41:4e:41:00' --iova-mode=va)
echo_mode=(-i --forward-mode=icmpecho --total-num-mbufs=8192 --auto-start)

# start COMMAND...: starts testpmd, and waits until it takes commands.
start() {
    rm -f in
    mkfifo in
    : >out
    stdbuf -oL "$@" <>in >>out 2>&1 &
    tell 'show port summary all'
}

# read_up_to TEXT [FROM]: prints its output, from byte FROM on, up to TEXT.
read_up_to() { sed -n "p; /$1/q" < <(exec tail -s 0.05 -c "+${2:-1}" -f out); }

# tell COMMAND...: runs commands, and prints what they print.
tell() {
    local size
    size=$(stat -c %s out)
    printf '%s\n' "$@" 'show config txpkts' >in
    read_up_to 'Split packet' $((size + 1))
}

raise_eth1() {
    ip address replace 192.0.2.2/24 dev eth1
    ip link set eth1 up
}

ping_testpmd() { ping -c 3 -i 0.2 -w 30 192.0.2.1; }

# keep_pinging INTERVAL: pings for good, and waits until testpmd answers that.
keep_pinging() {
    ping -q -i "$1" 192.0.2.1 >/dev/null 2>&1 &
    await_more '.ports[0].counters.tx.unicast.frames' 3
}

# recovers_by_itself [FROM]: waits for the first event of a reset, and tells which kind of driver has sent it.
recovers_by_itself() {
    read_up_to 'device removal event\|error recovering event' "${1:-1}" | tee event
    grep 'error recovering event' event >/dev/null
}

# await_recovery [FROM]: waits for the end of the driver's own recovery, which must be a success.
await_recovery() {
    read_up_to 'error recovery \(successful\|failed\)' "${1:-1}" | tee event
    grep 'error recovery successful' event >/dev/null
}

# regain_port [FROM]: does what the driver's events ask for, once the kernel has recovered.
regain_port() {
    if recovers_by_itself "${1:-1}"; then
        await_recovery "${1:-1}"
    else
        read_up_to 'Now total ports is 0' "${1:-1}"
        tell stop "port attach ${port0[3]}" 'port start all' start
    fi
}
