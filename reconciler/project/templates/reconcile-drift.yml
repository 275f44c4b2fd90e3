# Fails if a live table's definition differs from its file. Changes nothing.
name: Check tables for drift

on:
  schedule:
    - cron: "43 6 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: reconcile-drift

jobs:
  drift:
    name: Compare the catalog with the files
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.ref }}
          persist-credentials: false
      - uses: ./.github/actions/reconcile # zizmor: ignore[self-repository]
        with:
          command: drift
        env: # what reconcile.yaml reads as ${NAME}
          ICEBERG_URI: ${{ secrets.ICEBERG_URI }}
          ICEBERG_CREDENTIAL: ${{ secrets.ICEBERG_CREDENTIAL }}
