name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    strategy:
      fail-fast: false
      matrix: { script: [run, extended, elsewhere] }
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Allow user namespaces, in which the tests stand in for containers
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/${{ matrix.script }}
