# shellcheck shell=bash disable=SC2034 # The steps use the variables.
# Runs recovery.c, which explains its orders.

reset='!manasim ctl reset'

# reset_at REQUEST: prints the order that makes the device reset in place of answering that request.
reset_at() { echo "!manasim ctl fault add --on $1 --do reset"; }

# recovery ORDER...: the kernel may still be in the reset when the program ends, so this waits for it.
recovery() {
    local status=0
    has_ib manae_0 || skip_before 7.3 "this driver does not handle resets"
    # Whether the kernel's own solicitations meet the reset would be chance.
    sysctl -q net.ipv6.conf.all.disable_ipv6=1
    ./recovery "$@" || status=$?
    await has_ib manae_0
    ((status != 77)) || skip "DPDK's driver does not recover by itself"
    return $status
}
