"""The project that `init` starts with."""

from reconciler.project.json_schema import schema_file, schema_line, schema_text

_PROJECT = """\
environments:  # the first is the default; --env or RECONCILE_ENV picks another
  local:
    catalog:
      name: local
      type: sql
      uri: sqlite:///.reconcile/catalog.db
      warehouse: .reconcile/warehouse

  # Fill in your catalog, then run: reconcile import --env prod
  # prod:
  #   catalog:
  #     name: prod
  #     type: rest
  #     uri: ${ICEBERG_URI}
  #     credential: ${ICEBERG_CREDENTIAL}
"""

_TABLE = """\
table: example.orders
environments: [local]  # all of them if left out
comment: One row per order
columns:
  - name: order_id
    type: long
    required: true
  - name: order_ts
    type: timestamptz
  - name: amount
    type: decimal(12,2)
    comment: Gross amount
partition_by:
  - day(order_ts)
files:
  target_size: 128MB  # small files are compacted to this size
"""


def starter_files() -> dict[str, str]:
    """Text by path from the root."""
    return {
        "reconcile.yaml": schema_line("", "project") + _PROJECT,
        ".gitignore": ".reconcile/\n",
        schema_file("project"): schema_text("project"),
        schema_file("defaults"): schema_text("defaults"),
        schema_file("table"): schema_text("table"),
    }


def example_files() -> dict[str, str]:
    return {"tables/example/orders.yaml": schema_line("tables/example", "table") + _TABLE}
