# shellcheck shell=bash

# Of two CPUs, the one that does not take the HWC's interrupt.
beside_the_hwc() {
    local irq
    irq=$(awk '/ mana_/ { print $1 + 0; exit }' /proc/interrupts)
    echo $((!$(<"/proc/irq/$irq/effective_affinity_list")))
}
