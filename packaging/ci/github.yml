# For .github/workflows/ of a kernel tree. Put the name of manasim's repository in place of OWNER/manasim.
name: mana
on: pull_request
permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    # The sandbox of a build needs user namespaces.
    container: { image: "rust:1-trixie", options: --privileged }
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: OWNER/manasim/packaging/ci@main
        with: { stage: plan }

  shard:
    needs: plan
    runs-on: ubuntu-latest
    container: { image: "rust:1-trixie", options: --privileged }
    strategy:
      fail-fast: false
      matrix: { shard: [1, 2, 3, 4] }
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: OWNER/manasim/packaging/ci@main
        with:
          stage: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v4
        with:
          name: manatest-shard-${{ matrix.shard }}
          path: manatest-shard-${{ matrix.shard }}
          include-hidden-files: true

  report:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    container: rust:1-trixie
    steps:
      - uses: actions/download-artifact@v4
      - uses: OWNER/manasim/packaging/ci@main
        with: { stage: merge }
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: { name: manatest-report, path: manatest-report }
