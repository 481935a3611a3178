name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages, and the sources follow its version of clang-format.
    container:
      image: debian:12
      # An init process reaps the workers that some tests orphan on purpose.
      options: --init
    timeout-minutes: 120
    steps:
      - name: Install git, without which the checkout would not be a repository
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends git ca-certificates
          git config --global --add safe.directory '*'

      - uses: actions/checkout@v4

      - name: Install micromamba, which provides the CPU build of PyTorch
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-

      - run: .ci/run
