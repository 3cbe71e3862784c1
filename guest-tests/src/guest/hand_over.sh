# shellcheck shell=sh
# How a guest's `manasim` begins. The program is slow to start under TCG, so the agent carries `ctl`
# out, writes to this process's streams, and answers with the status.

# The agent would not know the id of a process in another PID namespace.
# shellcheck disable=SC3013 # Every sh has -ef.
if [ "${1-}" = ctl ] && [ -w "${queue:?}" ] && [ /proc/$$ -ef /proc/self ] && [ /proc/1/exe -ef "${init:?}" ]; then
    # This makes a pipe without a process, and opens both its ends. It also keeps standard output
    # as 7, since the agent may look while `echo` has the queue in its place.
    exec 7>&1 8<<END 9<>/proc/self/fd/8
END
    echo $$ >"$queue"
    read -r status <&9
    exit "$status"
fi
