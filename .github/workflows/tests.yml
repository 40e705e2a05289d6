name: Tests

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
  tests:
    name: Linters, tests, every notebook, the browser and the simulated GPU
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyPI's torch brings several GB of CUDA
      VRAMLAB_CHROMIUM: google-chrome # on the runner already
    steps:
      - uses: actions/checkout@v5
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet # two CUDA builds of torch need the room
      - uses: actions/setup-python@v6
        with:
          python-version: | # Colab has the first. The last one runs the tests
            3.13
            3.11
          cache: pip
          cache-dependency-path: constraints.txt
      - run: .ci/run

  laptops:
    name: Set-up and lesson 00 on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, python: '.venv\Scripts\python' }
          - { os: macos-latest, python: .venv/bin/python }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python course.py setup --dev
      - run: ${{ matrix.python }} -m vramlab fetch
      # Not ram: a macOS runner has less than the largest lesson needs.
      - run: python course.py check versions model disk gpu bf16 attention bitsandbytes deepspeed
      - run: ${{ matrix.python }} -m vramlab init my-course
      - run: ${{ matrix.python }} -m pytest -p no:notebook_checks --nbval-lax --nbval-current-env my-course/00_where_memory_goes.ipynb
