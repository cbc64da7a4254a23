name: Verify every release

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  verify-all:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default. torch 1.13.1 needs the first.
          python-version: |
            3.10
            3.11
      # All environments together would not fit on a hosted runner's disk.
      - run: make verify-all VERIFY_FLAGS=--free

  census:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make census
      - run: make chains
      - run: make models
      - run: make loops
      - run: make resumes

  line:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        release: ["2.11", "2.12", "2.13", "2.14", "2.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make line RELEASE=${{ matrix.release }}
