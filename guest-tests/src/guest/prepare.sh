# shellcheck shell=bash
# Readies a guest to be saved. The arguments are the modules that its copies will load.

set -e
remove_functions

# All but the two drivers are loaded now, which is most of the work.
if [ -e "/lib/modules/$(uname -r)/modules.dep" ]; then
    for module; do
        modprobe --show-depends "$module" | while read -r how file _; do
            name=${file##*/}
            name=${name%%.ko*}
            if [[ $how != insmod ]]; then continue; fi
            if [[ $name == mana || $name == mana_ib ]]; then cat "$file" >/dev/null; else modprobe "$name"; fi
        done
    done
fi

# What nearly every step needs comes into the page cache.
{ ip -V; grep -V; ping -V; jq -V; sleep 0; ibv_devinfo; manasim ctl status --json; } >/dev/null 2>&1 || true
