# Builds, audits and tests each variant in a job of its own, then makes one index of them.
name: Wheels

on:
  workflow_call:
    inputs:
      nightly:
        type: boolean
        default: false

permissions:
  contents: read

env:
  OPTIONS: ${{ inputs.nightly && '--nightly' || '--builder=manylinux' }}

jobs:
  variant:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        variant: [cpu, cu128, cu130]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the emulator for the smoke matrix
        if: matrix.variant == 'cpu'
        run: sudo apt-get update && sudo apt-get install --yes qemu-user
      - name: Compiler cache
        uses: actions/cache@v4
        with:
          path: ~/.cache/opforge/release/compiler-cache
          key: compiler-${{ matrix.variant }}-${{ github.run_id }}
          restore-keys: compiler-${{ matrix.variant }}-
      - run: pipx run nox -s release -- "$OPTIONS" --variant ${{ matrix.variant }}
      - uses: actions/upload-artifact@v4
        with:
          name: finished-${{ matrix.variant }}
          path: extension/build/opforge/release

  index:
    needs: variant
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # With these in place, the release finds every build and test finished, and only publishes.
      - uses: actions/download-artifact@v5
        with:
          pattern: finished-*
          merge-multiple: true
          path: extension/build/opforge/release
      - run: pipx run nox -s release -- "$OPTIONS"
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: wheels
