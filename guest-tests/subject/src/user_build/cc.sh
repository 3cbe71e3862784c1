#!/bin/bash
# The compiler that DPDK and rdma-core are built with. It adds to the flags, and leaves the source alone.
set -eu
: "${DRIVER:?}" "${NEAR:?}" "${LIBRARY:?}" "${ADDRESS:?}" "${RUNTIME:?}" "${CHECKERS?}"

source='' output='' objects=() before=''
for word; do
    case $before,$word in
    -o,*) output=$word ;;
    -M[FQT],*) ;;
    *.c) source=$word ;;
    *.o) objects+=("$word") ;;
    esac
    before=$word
done

asan=() ubsan=()
if [ -n "$CHECKERS" ]; then
    asan=(-fsanitize=address) ubsan=(-fsanitize=undefined)
fi
# Without optimisation each line has code of its own, and each call of a verb is a call.
plain=(-O0 -g1 -fno-omit-frame-pointer -ffile-prefix-map={../..,}/usr/src/project/= -ffile-prefix-map=/build/objects.d=/build)

if [[ " $* " == *" -c "* && $source == */$DRIVER/*.c && $source == */usr/src/project/* ]]; then
    # A variable that is never set must not happen to be 0.
    plain+=(-g -fmerge-constants -fno-jump-tables -ftrivial-auto-var-init=pattern)
    # The sanitizers put a line number beside each access, so the sides are compared without them.
    gcc "$@" "${plain[@]}" -fdiagnostics-color=never -fdiagnostics-plain-output 2>"$output.warnings" || {
        cat "$output.warnings" >&2
        exit 1
    }
    cp "$output" "$output.plain"
    # From this the host tells which changed lines the preprocessor has dropped.
    gcc "${@/#"$output"/$output.i}" -w -E -fdirectives-only -MF /dev/null
    [ -z "$CHECKERS" ] || gcc "$@" "${plain[@]}" -w "${asan[@]}" "${ubsan[@]}"
elif [[ " $* " == *" -c "* ]]; then
    [[ $(dirname "$source") == */usr/src/project/$NEAR ]] || asan=()
    exec gcc "$@" "${plain[@]}" "${asan[@]}"
elif [[ $output == *.so* && ${#objects[@]} != 0 ]]; then
    # The loader puts an auxiliary library before the one that names it. So malloc() is ASan's in a program that
    # was built without it, and no other program pays for it.
    flags=("-Wl,-f,$RUNTIME" "${asan[@]}" "${ubsan[@]}")
    [ -z "$CHECKERS" ] || flags+=("-Wl,-f,$(basename "$(readlink "$(gcc -print-file-name=libasan.so)")")")
    if [[ ${output##*/} == "$LIBRARY".so* ]]; then
        own=()
        for object in "${objects[@]}"; do
            [ ! -e "$object.plain" ] || own+=("$object")
        done
        printf '%s\n' "${own[@]}" >/build/objects
        # The plugin knows code by its address, which is therefore the same in every process.
        flags+=("-Wl,-Ttext-segment=$ADDRESS" /build/failure.o)
    fi
    exec gcc "$@" "${flags[@]}"
else
    exec gcc "$@"
fi
