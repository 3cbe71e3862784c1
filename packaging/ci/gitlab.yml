# To be included by a kernel tree's .gitlab-ci.yml. Set MANASIM_GIT to the URL of manasim's repository.
# The runner must allow user namespaces, and share its cache with the other runners.
.manatest:
  image: rust:1-trixie
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    MANATEST_CACHE: $CI_PROJECT_DIR/.manatest
  cache:
    key: manatest
    paths: [.manatest]
    policy: pull
  before_script:
    - export PATH=$MANATEST_CACHE/tool/bin:$PATH
    - range=$CI_MERGE_REQUEST_DIFF_BASE_SHA..${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}

manatest-plan:
  extends: .manatest
  cache:
    policy: pull-push
  script:
    # It builds nothing if the cache has that commit, and the store then stays valid.
    - cargo install --locked --root "$MANATEST_CACHE/tool" --git "$MANASIM_GIT" manatest
    - git clone --depth 1 "$MANASIM_GIT" /tmp/manasim
    - cp /tmp/manasim/packaging/ci/check "$MANATEST_CACHE/tool/bin/manatest-stage"
    - manatest-stage plan "$range"
    - manatest cache clean guests workshops

manatest-shard:
  extends: .manatest
  needs: [manatest-plan]
  parallel: 4
  script:
    - manatest-stage "$CI_NODE_INDEX/$CI_NODE_TOTAL" "$range"
  artifacts:
    paths: [manatest-shard-*]

manatest-report:
  extends: .manatest
  needs: [manatest-shard]
  script:
    - manatest-stage merge
  artifacts:
    when: always
    paths: [manatest-report]
