#!/bin/bash
# The guests' side of the trials that kill them. The arguments are a function call.
set -euo pipefail

# Shows that the path works, and then keeps it busy for good.
flood() {
    ping -q -f -c 50 -s 1400 -w 60 "$1" >/dev/null
    setsid ping -q -f -l 16 -s 1400 "$1" >/dev/null 2>&1 &
    echo $! >>floods
}

end_floods() {
    xargs kill <floods
    rm floods
}

flood_own_ports() {
    ibv_devinfo -d mana_0 >/dev/null
    ip -batch - <<<$'netns add far\nlink set eth1 netns far\naddress add 192.0.2.1/24 dev eth0\nlink set eth0 up'
    ip -n far -batch - <<<$'address add 192.0.2.2/24 dev eth1\nlink set eth1 up'
    flood 192.0.2.2
}

go_on() {
    kill -0 "$(<floods)"
}

begin_reset() {
    manasim ctl reset
}

begin_probe() {
    echo 1 >/sys/bus/pci/devices/0000:01:00.0/remove
    (echo 1 >/sys/bus/pci/rescan) >/dev/null 2>&1 &
    until [ -e /sys/bus/pci/devices/0000:01:00.0/msi_irqs ]; do :; done
}

raise_ports() {
    for port in 0 1; do
        ip address add "192.0.2.$((4 * port + 1))/30" dev "eth$port"
        ip link set "eth$port" up
    done
}

flood_from_peer() {
    ip address add "192.0.2.$((4 * $1 + 2))/30" dev eth0
    ip link set eth0 up
    flood "192.0.2.$((4 * $1 + 1))"
}

flood_peer() {
    flood "192.0.2.$((4 * $1 + 2))"
}

"$@"
