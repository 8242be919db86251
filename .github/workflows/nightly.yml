# GitHub disables a workflow with a schedule after 60 days without activity. The schedule is kept
# apart from release.yml, so that tags are still released then. Delete this file for no nightlies.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *" # early, so that all jobs see the same date

permissions: {}

jobs:
  release:
    uses: ./.github/workflows/release.yml
    permissions: # the most that its jobs ask for, even those that a nightly skips
      contents: write
      pages: write
      id-token: write
