# shellcheck shell=bash
# Runs the script of `guest.build`, and writes an archive of the work folder to standard output.

set -e
bash -Eeuo pipefail -c "$1" guest.build >&2
tar --create --file=- .
