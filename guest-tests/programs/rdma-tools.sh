# shellcheck shell=bash disable=SC2034 # The steps use the variable.
# Runs lists of rdma-core's and perftest's tools, as servers and as their clients.

# The options for the RDMA device and the GID that ends in $1.
via() {
    local gid
    gid=$(grep -l -- "$1$" /sys/class/infiniband/{mana_0,rxe0}/ports/1/gids/* 2>/dev/null || true)
    echo "-d $(cut -d / -f 5 <<<"$gid") $2 ${gid##*/}"
}

# A tool that waits for events would meet defects/cq-destroy-race on another CPU.
launch() {
    if [[ $1 = rping || " $* " = *" -e "* ]] && has_ib mana_0; then
        taskset -c "$(cq_cpu)" "$@"
    else
        "$@"
    fi
}

# serve PORT COMMANDS: starts each command as a server, on the ports after PORT.
serve() {
    local port=$1 tool
    while read -r -a tool; do
        port=$((port + 1))
        [ "${tool[0]}" != rping ] || tool+=(-s -a ::)
        { launch "${tool[@]}" -p $port || echo "the server failed"; touch "ended-$port"; } >"server-$port.log" 2>&1 </dev/null &
        # A look is dear, and idle time is not.
        until sleep 0.5 && { ss -Hltn; rdma resource show cm_id; } | grep "LISTEN.*:$port " >/dev/null; do
            kill -0 $! || { cat "server-$port.log" && false; }
        done
    done <<<"$2"
}

# call ADDRESS PORT COMMANDS: runs each command as the client of its server.
call() {
    local port=$2 tool
    while read -r -a tool; do
        port=$((port + 1))
        case ${tool[0]} in
        rping) tool+=(-c -a) ;;
        ucmatose) tool+=(-s) ;;
        esac
        echo "${tool[*]} $1"
        launch "${tool[0]}" -p $port "${tool[@]:1}" "$1" </dev/null
    done <<<"$3"
}

# The servers check payloads too, and some only complain of a bad one.
check_servers() {
    local log
    for log in server-*.log; do
        until [ -e "ended-${log//[^0-9]/}" ]; do sleep 0.1; done
    done
    if grep -B 20 -E 'the server failed|invalid data|mismatch' server-*.log; then exit 1; fi
}

# These take the last part of the host's own addresses.
pingpongs() {
    echo "ibv_rc_pingpong $(via "c000:020$1" -g) -c -n 50"
    echo "ibv_rc_pingpong $(via "c000:020$1" -g) -c -n 50 -e -s 100000"
    echo "ibv_rc_pingpong $(via "db8:.*:000$1" -g) -c -n 50 -e -s 5001 -m 256"
    echo "ibv_uc_pingpong $(via "c000:020$1" -g) -c -n 50 -e"
}

perftests() {
    local tool
    for tool in ib_{send,write,read}_{bw,lat}; do
        echo "$tool $(via "c000:020$1" -x) -F -n 200 ${2:-}"
    done
}

with_cm='rping -V -C 20 -S 10000
ucmatose -c 3 -C 10'
