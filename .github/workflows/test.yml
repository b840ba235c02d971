name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # The tests of the caches need overlays, which bubblewrap has from 0.11. Ubuntu 24.04 has 0.9.
        os: [ubuntu-26.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
      - name: Let the tests cut off the network
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install bubblewrap
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y bubblewrap
      - name: Every check, with the main job also on OMP's standalone binary and its oldest release
        if: runner.os == 'Linux' && github.event_name != 'schedule'
        run: .ci/run
      - name: The tests
        if: runner.os == 'macOS' && github.event_name != 'schedule'
        run: tests/run
      - name: OMP's latest release
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: tests/release omp latest
