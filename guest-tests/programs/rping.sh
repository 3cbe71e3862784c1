# shellcheck shell=bash
# An endless rping, to be running when an event comes.

# Starts it, and waits until its data flows.
start_rping() {
    taskset -c "$(cq_cpu)" rping -s -a 192.0.2.1 -V >server.log 2>&1 &
    await listens 7174
    taskset -c "$(cq_cpu)" rping -c -a 192.0.2.1 -V >client.log 2>&1 &
    rping_flows
}

rping_flows() { await_more .rdma.counters.rx_write_req 50; }

# Waits until both ends have said TEXT, and ends them.
rping_says() {
    await grep "$1" server.log
    await grep "$1" client.log
    # What else they say depends on where in their loop the event has met them.
    grep -m 1 "$1" server.log client.log
    end_programs
}

end_programs() {
    local job
    if grep mismatch server.log client.log; then exit 1; fi
    # One may have ended by itself.
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    wait
}
