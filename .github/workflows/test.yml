name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.driver }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-latest, driver: Mesa, adapter: llvmpipe }
          - { system: macos-latest, driver: Metal, adapter: metal }
          - { system: windows-latest, driver: WARP, adapter: dx12 }
    env:
      WEBGPU_OPS_ADAPTER: ${{ matrix.adapter }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install Mesa
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y mesa-vulkan-drivers libvulkan1
      - run: python -m pip install --editable ".[test,models,browser]"
      - run: webgpu-ops info
      - run: python scripts/check_install.py --oldest
      # With CI set, a test fails rather than skips without Debian's browsers, which .ci/run has.
      - run: CI='' python -m pytest -n auto -m "not model"
