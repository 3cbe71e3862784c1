# shellcheck shell=bash
# Before a guest is saved, what nearly every step of bash needs comes into its memory.

exec >/dev/null 2>&1

# Even with a file in the page cache, virtio-fs asks the host at each open, close and link, which is
# a third of what a program takes to start. A touch makes the overlay copy the file or link to RAM.
mapfile -t programs < <(type -P awk bash cat ethtool grep ip jq ping rdma sh sleep ss)
mapfile -t files < <(for program in "${programs[@]}"; do
    echo "$program"
    LD_TRACE_LOADED_OBJECTS=1 "$program"
done | grep -o '/[^ ]*' | sort -u)
readlink -f "${files[@]}" | xargs touch -a -c -h /bin /lib* /sbin "${files[@]}"

ibv_devinfo
manasim ctl status --json
true
