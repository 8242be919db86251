name: Nightly

on:
  schedule:
    - cron: "17 2 * * *" # early, so that all jobs see the same date
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    uses: ./.github/workflows/wheels.yml
    with:
      nightly: true
