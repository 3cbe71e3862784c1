name: manatest check
description: One stage of a check of a kernel's commits on an emulated MANA
inputs:
  stage:
    description: plan, a shard such as 1/4, or merge
    required: true
  range:
    description: The commits to check
    default: ${{ github.event.pull_request.base.sha }}..${{ github.event.pull_request.head.sha }}
runs:
  using: composite
  steps:
    # The store serves only the very program that has filled it, so that is in the cache too.
    - uses: actions/cache/restore@v4
      with:
        path: |
          /var/cache/manatest/*
          !/var/cache/manatest/guests
          !/var/cache/manatest/workshops
        key: manatest-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          manatest-${{ github.run_id }}-
          manatest-
    - shell: bash
      env:
        MANATEST_CACHE: /var/cache/manatest
        STAGE: ${{ inputs.stage }}
        RANGE: ${{ inputs.range }}
      run: |
        git config --global --add safe.directory "$PWD"
        tool=$MANATEST_CACHE/tool
        source=$(cd "$GITHUB_ACTION_PATH/../.." && find . -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
        if [ "$(cat "$tool/source" 2>/dev/null)" != "$source" ]; then
            cargo install --locked --force --root "$tool" --target-dir /tmp/manatest --path "$GITHUB_ACTION_PATH/../../guest-tests"
            echo "$source" >"$tool/source"
        fi
        PATH=$tool/bin:$PATH "$GITHUB_ACTION_PATH/check" "$STAGE" "$RANGE"
    - uses: actions/cache/save@v4
      if: inputs.stage == 'plan'
      with:
        path: |
          /var/cache/manatest/*
          !/var/cache/manatest/guests
          !/var/cache/manatest/workshops
        key: manatest-${{ github.run_id }}-${{ github.run_attempt }}
