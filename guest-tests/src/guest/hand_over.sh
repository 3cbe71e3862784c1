# shellcheck shell=bash
# How a guest's `manasim` begins where qemu-user would take seconds to start it. The agent has
# translated that code already. It answers with a status, a length and so many bytes.

if [[ ${1-} == ctl ]]; then
    exec 9<> <(:)
    echo $$ >"${queue:?}"
    read -r -u 9 status length
    LC_ALL=C read -r -u 9 -N "$length" text
    printf %s "$text" >&$((status == 0 ? 1 : 2))
    exit "$status"
fi
