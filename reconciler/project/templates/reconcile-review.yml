# Plans the tables that a pull request changes, and keeps the plan in one comment.
name: Review tables

on: pull_request

permissions: {}

concurrency:
  group: reconcile-review-${{ github.ref }}
  cancel-in-progress: true

jobs:
  review:
    name: Plan the changed tables
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to find the merge base
          persist-credentials: false
      - uses: ./.github/actions/reconcile # zizmor: ignore[self-repository]
        with:
          command: review
        env: # what reconcile.yaml reads as ${NAME}
          ICEBERG_URI: ${{ secrets.ICEBERG_URI }}
          ICEBERG_CREDENTIAL: ${{ secrets.ICEBERG_CREDENTIAL }}
