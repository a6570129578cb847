# A tag such as v0.2.0 builds the packages, and attaches them to a draft release. Nothing is sent to a registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  binaries:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup default 1.95.0
      - run: packaging/build
      - run: packaging/try
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  sources:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0
      - name: Check that the tag names the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid arrowwood | sed 's/.*[#@]//')"
      - run: packaging/sources
      - uses: actions/upload-artifact@v4
        with:
          name: sources
          path: dist

  same-bytes:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0
      - run: sudo apt-get update && sudo apt-get install -y qemu-user libc6-arm64-cross
      - run: tests/aarch64

  draft:
    if: github.ref_type == 'tag'
    needs: [binaries, sources, same-bytes]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
