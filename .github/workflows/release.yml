# Builds the wheels. For a tag, it also drafts a release that holds them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        # The containers have an old C library, so that the wheels install on older distributions.
        include:
          - name: linux-x86_64
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
            python: /opt/python/cp311-cp311/bin/python
          - name: linux-aarch64
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
            python: /opt/python/cp311-cp311/bin/python
          - name: macos-x86_64
            runner: macos-15-intel
            python: python3
          - name: macos-aarch64
            runner: macos-15
            python: python3
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        if: runner.os == 'macOS'
        with:
          python-version: "3.11"
      # It bundles the console.
      - uses: actions/setup-node@v5
        with:
          node-version: 22
          package-manager-cache: false
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.95"
      - run: make wheel PYTHON=${{ matrix.python }}
      - name: Check the wheel
        run: |
          .venv/bin/pip install --no-deps dist/*.whl
          .venv/bin/python -m support.installed
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/*.whl
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" dist/*.whl
        env:
          GH_TOKEN: ${{ github.token }}
