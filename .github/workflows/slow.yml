name: Slow checks

on:
  schedule:
    - cron: "43 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.run }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        run:
          - stress
          - tests -- --lowest
          - slow_tests -- extension/tests
          - slow_tests -- tests/rehearsal
          - slow_tests -- tests/integration/setup_py
          # All the rest, so that no new test is left out.
          - slow_tests -- tests --ignore=tests/rehearsal --ignore=tests/integration/setup_py
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Install emulators, cross compilers and what makes images
        if: startsWith(matrix.run, 'slow_tests')
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq debian-archive-keyring g++-mingw-w64-x86-64-posix mmdebstrap podman qemu-user wine
          conda create --yes --prefix "$RUNNER_TEMP/mamba" --override-channels -c conda-forge micromamba
          sudo ln -s "$RUNNER_TEMP/mamba/bin/micromamba" /usr/local/bin/
      - name: Install a CUDA build of torch
        if: endsWith(matrix.run, '-- tests/integration/setup_py')
        run: |
          python -m venv "$RUNNER_TEMP/cuda"
          "$RUNNER_TEMP/cuda/bin/pip" install --no-cache-dir torch numpy
          echo "OPFORGE_TEST_CUDA_PYTHON=$RUNNER_TEMP/cuda/bin/python" >> "$GITHUB_ENV"
      - run: .ci/run ${{ matrix.run }}
