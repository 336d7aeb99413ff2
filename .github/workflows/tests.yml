name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: macos-latest, python: "3.12" }
          - os: windows-latest
            python: "3.13"
            # These tests need fork, shell scripts, or a SIGTERM that a process can catch.
            skip: >-
              --ignore tests/metrics/test_java.py
              --ignore tests/metrics/test_torchmetric.py
              --ignore tests/training/test_distributed.py
              --ignore tests/training/test_resume.py
              --ignore tests/training/test_wandb.py
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install PyTorch without CUDA
        run: python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - name: Install capzoo
        run: python -m pip install --editable ".[dev]"
      - name: Static checks
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports
      - name: Quick tests
        run: python -m pytest --numprocesses auto --dist loadfile ${{ matrix.skip }}
