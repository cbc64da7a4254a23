name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ci/all
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          compression-level: 0
          retention-days: 7
