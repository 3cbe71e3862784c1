# shellcheck shell=bash
# Builds the project in /usr/src/project, in /build, and leaves in /out what the host and the guests need.
set -euo pipefail
name=${1/-/_} jobs=$2 tree=/usr/src/project root=/out/root
exec 2>&1
export CC=/usr/src/recipe/cc HOME=/tmp RUNTIME=libmanatest-$1.so

quietly() { "$@" >/tmp/said 2>&1 || { tail -n 40 /tmp/said; exit 1; }; }

# The lines of ninja's that the host passes over are left out, and so is a command that has failed.
compile() {
    NINJA_STATUS='@%p ' ninja -C objects.d -j "$jobs" "$@" | sed -u "/^FAILED: /d; /^ninja: /d; \\|$CC |d; s|[./]*$tree/||g"
}

build_dpdk() {
    local defines='' options=(--prefix=/opt/dpdk --libdir=lib --buildtype=plain -Ddefault_library=shared -Dplatform=generic
        -Denable_drivers=net/mana -Denable_libs=ethdev -Denable_apps=test-pmd -Dtests=false -Ddeveloper_mode=disabled)
    # The first makes a pool notice an mbuf that is freed twice, and the second shows rte_malloc()'s heap to ASan.
    [ -z "$CHECKERS" ] || defines='-DRTE_LIBRTE_MEMPOOL_DEBUG -DRTE_MALLOC_ASAN'
    [ -e objects.d/build.ninja ] || quietly meson setup objects.d $tree "${options[@]}" -Dc_args="$defines"
    compile
    quietly meson install -C objects.d --no-rebuild --destdir /tmp/installed
    mv /tmp/installed/opt/dpdk $root
    rm -rf $root/share $root/lib/*.a
    # A scenario's programs must lay their mbufs out as the libraries do.
    [ -z "$CHECKERS" ] || echo '#define RTE_LIBRTE_MEMPOOL_DEBUG 1' >>$root/include/rte_config.h
}

build_rdma_core() {
    [ -e objects.d/build.ninja ] || quietly cmake -G Ninja -S $tree -B objects.d -DCMAKE_BUILD_TYPE=None -DNO_PYVERBS=1 \
        -DNO_MAN_PAGES=1 -DCMAKE_SKIP_RPATH=1 -DCMAKE_INSTALL_PREFIX=/opt/rdma-core -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_INSTALL_SYSCONFDIR=/opt/rdma-core/etc
    compile build.ninja
    # Debian's perftest and ibv_devinfo need libraries with the same private symbols as this libibverbs has.
    local wanted='^(mana|rdmacm|mlx5|efa|hns|rxe-rdmav[0-9]+|ibv_devinfo):'
    # shellcheck disable=SC2046 # Each is one word.
    compile $(ninja -C objects.d -t targets all | grep -Eo "$wanted" | tr -d :)
    mkdir -p $root/{bin,lib,etc/libibverbs.d}
    cp -a objects.d/lib/*.so* $root/lib
    cp objects.d/bin/ibv_devinfo $root/bin
    cp -rL objects.d/include $root
    for provider in mana rxe; do
        echo "driver $provider" >$root/etc/libibverbs.d/$provider.driver
    done
}

if [ ! -e "$RUNTIME" ]; then
    gcc -c -O1 -fPIC -o failure.o /usr/src/recipe/failure.c
    gcc -shared -O1 -fPIC -DADDRESS="$ADDRESS" -D"${name^^}" -o "$RUNTIME" /usr/src/recipe/runtime.c -lbacktrace -Wl,--exclude-libs,ALL
fi
"build_$name"
[ -e $root/lib/"$LIBRARY".so ] || { echo "it has not made $LIBRARY.so"; exit 1; }
cp "$RUNTIME" $root/lib
for sanitizer in ${CHECKERS:+libasan.so libubsan.so}; do
    file=$(gcc -print-file-name="$sanitizer")
    cp -L "$file" "$root/lib/$(basename "$(readlink "$file")")"
done

cd objects.d
mapfile -t objects <../objects
ld -r -o /out/driver.o "${objects[@]}"
ld -r -o /out/plain.o "${objects[@]/%/.plain}"
cp -L $root/lib/"$LIBRARY".so /out/library.so
sed "s|[./]*$tree/||g" "${objects[@]/%/.warnings}" >/out/warnings
awk -v tree=$tree/ -v driver="$DRIVER/" '
    /^# [0-9]+ "/ { line = $2; file = $3; gsub(/"/, "", file); sub(".*" tree, "", file); next }
    index(file, driver) == 1 && NF { print file, line }
    { line++ }' "${objects[@]/%/.i}" | sort -u >/out/lines
ninja -t deps | sed -n "s|^ .*$tree/||p" | sort -u >/out/files
