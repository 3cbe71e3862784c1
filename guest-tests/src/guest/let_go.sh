# shellcheck shell=bash
# What makes the drivers let go of the devices.

# Steps have process groups of their own, and the agent has none. A zombie has closed its files.
_manatest_programs() {
    local pid stat group children
    # What a step leaves running becomes a child of init, as the agent is.
    if [ -e /proc/1/task/1/children ] && children=$(</proc/1/task/1/children) && [ "$children" = "$PPID " ]; then return; fi
    { grep -h -s -E '\) [^Z] [0-9]+ ([2-9]|[0-9]{2,}) ' /proc/[0-9]*/stat || true; } | while read -r pid stat; do
        read -r _ _ group _ <<<"${stat##*) }"
        ((group == $$)) || echo "$pid"
    done
}

# A program may hold a device open.
end_programs() {
    local pid
    for pid in $(_manatest_programs); do kill -KILL "$pid" 2>/dev/null || true; done
}

await_programs() { while [ -n "$(_manatest_programs)" ]; do sleep 0.05; done; }

remove_functions() {
    local function
    for function in /sys/bus/pci/devices/*; do
        [[ $(<"$function/vendor") != 0x1414 ]] || echo 1 >"$function/remove"
    done
}
