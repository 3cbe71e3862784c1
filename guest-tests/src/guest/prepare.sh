# shellcheck shell=bash
# Before a guest is saved, what nearly every step of bash needs comes into the page cache.

{ ip -V; grep -V; ping -V; jq -V; sleep 0; ibv_devinfo; manasim ctl status --json; } >/dev/null 2>&1 || true
