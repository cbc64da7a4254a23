name: Upstream's tests

on:
  schedule:
    - cron: "47 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: ubuntu-latest
    # Debian, whose mirror has the archive with upstream's tests.
    container: python:3.11-bookworm
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        release: [2.16.0, 2.6.0]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - run: >-
          make suite RELEASE=${{ matrix.release }}
          SUITE_FLAGS="--shard ${{ matrix.shard }}/4 --junit suite.xml"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: suite-${{ matrix.release }}-${{ matrix.shard }}
          path: suite.xml
