name: Tests

on:
  push:
  pull_request:
  schedule:
    - cron: "17 4 1 * *" # Monthly, on the newest packages.

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      PIP_NO_CACHE_DIR: "1" # PyTorch is several GB, and the disk is small.
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ github.event_name == 'schedule' && '3.13' || '3.11' }}
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface
          key: models-${{ hashFiles('src/specbook/profiles.py') }}
      # Jupyter Book 2 cannot build the site, and a linter's new rule is no news of breakage.
      - name: Unpin the packages
        if: github.event_name == 'schedule'
        run: sed -i -E '/^(jupyter-book|ruff|mypy|import-linter)==/!s/==.*//' requirements.txt
      - name: Require Chromium, without which the browser tests are skipped
        run: chromium --version
      - run: make test
      - if: github.event_name == 'schedule'
        run: make test-reruns

  # The package alone, where the kernel is compiled for another system.
  package:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -r requirements.txt -e .
      - run: python -m pytest -m "not real_model" tests --ignore tests/book --ignore tests/install
