# A push runs the tests. A tag such as 1.0.0 also builds the archives, and makes a draft release of them.
name: CI

on: [push, pull_request]

permissions:
  contents: read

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
        with:
          init-shell: none
      - run: ${{ matrix.command }}

  archives:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    container: rust:1-bookworm
    strategy:
      matrix:
        platforms: [x86_64-glibc, x86_64-musl, arm64-glibc, arm64-musl]
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version, since PIE looks for the tag in the archives' names
        run: grep -qxF "version = \"$GITHUB_REF_NAME\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/release ${{ matrix.platforms }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platforms }}
          path: target/dist

  release:
    needs: [test, archives]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: parts
      - name: Gather the archives, with one installer and one list of checksums
        run: |
          mkdir dist
          cp parts/*/*.zip parts/x86_64-glibc/install.phar dist
          cd dist
          sha256sum -- *.zip install.phar >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}
