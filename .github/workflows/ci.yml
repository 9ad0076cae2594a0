name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian has Chromium as a package, and the sandbox's tests need user namespaces.
    container:
      image: rust:1.100-trixie
      options: --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && scripts/test
  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: EmbarkStudios/cargo-deny-action@v2
