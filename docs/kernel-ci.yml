# For .github/workflows/ of a kernel tree. Set the repository variable
# MANASIM_GIT to the URL of manasim's repository.
name: mana
on: [push, pull_request]
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    container: rust:1-trixie
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y bc bison flex libelf-dev
      - run: cargo install --locked --root tools/manasim --git "$MANASIM_GIT" manatest
        env:
          MANASIM_GIT: ${{ vars.MANASIM_GIT }}
      - run: |
          make O=build tinyconfig
          tools/manasim/bin/manatest config minimal debug >>build/.config
          make O=build -j"$(nproc)" olddefconfig all
          # A tar keeps the modes, which an artifact does not.
          touch .manatest-baseline.toml
          find build -name '*.ko' | tar -czf kit.tgz -T - tools/manasim/bin .manatest-baseline.toml \
            build/.config build/modules.* build/vmlinux build/arch/x86/boot/bzImage
      - uses: actions/upload-artifact@v4
        with:
          name: kit
          path: kit.tgz

  test:
    needs: build
    runs-on: ubuntu-latest
    container: debian:trixie
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      MANATEST_CACHE: /tmp/manatest
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: kit
      - run: |
          tar -xzf kit.tgz
          set -- --kernel build --jobs 2 --shard "$SHARD" --out out
          [ ! -s .manatest-baseline.toml ] || set -- "$@" --baseline .manatest-baseline.toml
          tools/manasim/bin/manatest run "$@" service-reset reset rdma dpdk bugs
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: out

  report:
    needs: [build, test]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-latest
    container: debian:trixie
    steps:
      - uses: actions/download-artifact@v4
      - run: |
          tar -xzf kit/kit.tgz
          tools/manasim/bin/manatest merge --out report shard-*
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
