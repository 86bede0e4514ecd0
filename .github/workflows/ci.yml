name: CI

on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    container: rust:1-bookworm
    strategy:
      fail-fast: false
      matrix:
        command: [scripts/test, scripts/test --matrix, scripts/deb]
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        if: contains(matrix.command, 'matrix')
        with:
          init-shell: none
      - run: ${{ matrix.command }}
