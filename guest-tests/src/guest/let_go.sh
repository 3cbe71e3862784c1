# shellcheck shell=bash
# What makes the drivers let go of the devices.

# A program may hold a device open. Steps have process groups of their own, and the agent has none.
end_programs() {
    local stat pid group
    for stat in /proc/[0-9]*/stat; do
        read -r pid stat 2>/dev/null <"$stat" || continue
        read -r _ _ group _ <<<"${stat##*) }"
        ((group <= 1 || group == $$)) || kill -KILL "$pid" 2>/dev/null || true
    done
}

# A zombie has closed its files.
await_programs() {
    local stat state group
    for stat in /proc/[0-9]*/stat; do
        while read -r state 2>/dev/null <"$stat"; do
            read -r state _ group _ <<<"${state##*) }"
            if ((group <= 1 || group == $$)) || [[ $state == Z ]]; then break; fi
            sleep 0.05
        done
    done
}

remove_functions() {
    local function
    for function in /sys/bus/pci/devices/*; do
        [[ $(<"$function/vendor") != 0x1414 ]] || echo 1 >"$function/remove"
    done
}
