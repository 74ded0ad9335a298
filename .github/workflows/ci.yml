name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", option: "" }
          - { python: "3.11", option: --lowest }
          - { python: "3.x", option: --newest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run ${{ matrix.option }}
        env:
          PYTEST_ADDOPTS: ${{ matrix.option == '' && '--cov' || '' }}
      - if: matrix.option == ''
        run: .venv/bin/coverage html --directory=build/coverage
      - if: matrix.option == ''
        uses: actions/upload-artifact@v4
        with:
          name: site-and-coverage
          path: build
