# shellcheck shell=bash
# What every step begins with. The agent reads the files that it leaves in $MANATEST_JOB.

skip() {
    echo "$*" | tee "$MANATEST_JOB/skip"
    exit 0
}

# A shell that hangs in the kernel can no longer be asked what it is doing. The
# unused second argument keeps $_ as it was.
_manatest_before() {
    # The caller's command says more than one inside a library. A trap's commands
    # leave BASH_COMMAND as it was.
    [[ ${BASH_SOURCE[1]-} != *.sh && $BASH_COMMAND != "${_manatest_last-}" ]] || return 0
    _manatest_last=$BASH_COMMAND
    printf '%s\n' "$1 $BASH_COMMAND" >|"$MANATEST_JOB/command.$((BASHPID != $$))" || return 0
}

_manatest_failed() {
    local frame=0 role=subshell
    # The line is that of the scenario's file.
    while [[ ${BASH_SOURCE[frame + 1]-} == *.sh ]]; do frame=$((frame + 1)); done
    if ((BASHPID == $$)); then
        role=main
        [[ $- != *e* ]] || role=fatal
    fi
    printf '%s\n' "$role $1 $((frame ? BASH_LINENO[frame] : $2)) ${BASH_COMMAND%%$'\n'*}" >>"$MANATEST_JOB/failures" || return 0
}
