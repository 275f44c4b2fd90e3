"""`import --force` on a file that serves several environments."""

import pytest
import yaml
from pyiceberg.types import StringType

VARIABLES = {
    "prod": {"space": "ods", "keep": "400d", "shards": "16", "key": "long", "tag": "tier", "snapshots": "off"},
    "dev": {"space": "dev", "keep": "7d", "shards": "2", "key": "int", "tag": "trial", "snapshots": "1d"},
}
FILE = """\
table: ${space}.t
renamed_from: ${space}.before
location: data/${space}/t
comment: Costs $${x} in ${space}
columns:
  - {name: id, type: "${key}", renamed_from: number}
  - {name: ts, type: timestamptz, start_empty: {prod: 17, dev: 12}, comment: "Loaded by ${space}"}
  - {name: "${space}_pair", type: "struct<a:${key}, b:string>"}
  - name: items
    type: list<struct>
    fields:
      - {name: count, type: "${key}"}
partition_by:
  - days(ts)
  - bucket(id, ${shards})
sort_by: ${space}_pair.a
properties:
  ${tag}: first
  stage: ${space}
retention:
  snapshots: ${snapshots}
  rows:
    column: ts
    keep: ${keep}
"""


def configure(lake, defaults=None, **in_prod):
    variables = VARIABLES | {"prod": VARIABLES["prod"] | in_prod}
    environments = {name: {"catalog": lake.properties, "variables": each} for name, each in variables.items()}
    text = yaml.safe_dump({"environments": environments, "defaults": defaults or {}}, sort_keys=False)
    (lake.root / "reconcile.yaml").write_text(text)


@pytest.fixture
def applied(lake):
    configure(lake)
    lake.declare(FILE)
    for name in VARIABLES:
        lake.apply("--env", name)
    lake.table("ods.t").update_schema().add_column("extra", StringType()).commit()
    return lake


@pytest.mark.parametrize("defaults", [{}, {"properties": {"stage": "ods"}, "retention": {"snapshots": "3d"}}])
def test_the_other_environment_gains_the_new_column_and_nothing_else(applied, defaults):
    configure(applied, defaults)
    outcome = applied.run("import", "--force")
    assert outcome.status == 0, outcome.text
    assert "declares it for dev: import it with --env dev" in outcome.stdout
    applied.assert_converged()
    assert applied.plan("--env", "dev").kinds == ["add_column"]
    text = (applied.root / "tables/table.yaml").read_text()
    assert yaml.safe_load(text)["columns"][1]["start_empty"].keys() == {"prod", "dev"}
    assert all(line in text for line in ("renamed_from: ${space}.before", "renamed_from: number", "data/${space}/t"))


@pytest.mark.parametrize(("variable", "line"), [({"keep": "30d"}, 24), ({"shards": "8"}, 15), ({"key": "int"}, 6)])
def test_a_variable_that_disagrees_with_the_table_leaves_the_file_alone(applied, variable, line):
    configure(applied, **variable)
    outcome = applied.run("import", "ods.t", "--force")
    assert outcome.status == 1 and f"tables/table.yaml:{line} uses a variable" in outcome.stdout
    assert (applied.root / "tables/table.yaml").read_text() == FILE


def test_a_lost_column_takes_its_variables_with_it(applied):
    applied.table("ods.t").update_schema().delete_column("items").commit()
    assert applied.run("import", "ods.t", "--force").status == 0
    applied.assert_converged()


def test_a_file_stays_in_its_environments(lake):
    configure(lake)
    lake.declare("table: ${space}.t\nenvironments: [prod, dev]\ncolumns: [{name: id, type: long}]")
    lake.apply()
    assert lake.run("import", "--force").status == 0
    assert lake.run("validate").stdout == "Valid: 1 table in prod, 1 table in dev.\n"


def test_a_recorded_owns_files_comes_back_without_the_old_file(lake):
    lake.declare("table: ods.t\ncolumns: [{name: id, type: long}]\nowns_files: [test]")
    lake.apply()
    (lake.root / "tables/table.yaml").unlink()
    assert lake.run("import").status == 0
    assert "owns_files: [test]" in (lake.root / "tables/ods/t.yaml").read_text()
    lake.assert_converged()
