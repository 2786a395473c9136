name: test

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
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15] # macos-15 is Apple Silicon
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep the test models between runs
        uses: actions/cache@v4
        with:
          path: .tools/models
          key: models-${{ runner.os }}-${{ hashFiles('tests/data/models.lock', 'tests/support/real_models.py') }}
      - name: Install the programs that the tests run
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq jq mandoc parallel zsh qemu-user g++-aarch64-linux-gnu
      - name: Install the programs that the tests run
        if: runner.os == 'macOS'
        run: brew install bash jq mandoc parallel
      - run: .ci/run
