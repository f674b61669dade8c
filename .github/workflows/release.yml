name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add ${{ matrix.target }}
      - run: release/binary ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.target }}", path: dist }

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - run: release/image
      - run: release/index "$HOMEPAGE" "$HOMEPAGE/releases/download/$GITHUB_REF_NAME"
        env:
          HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
      - run: release/publish "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
