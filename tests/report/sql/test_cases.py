"""Every case of the harness, with Spark running the printed SQL in place of apply."""

import pytest

from tests.harness.case import prepare
from tests.harness.cases import CASES
from tests.harness.rows import through
from tests.report.sql.script import NOT_EXPRESSIBLE, printed_sql, run_script, statements

BEYOND_SQL = {
    "create with every type",
    "create with everything",
    "add a required column to an empty table",
    "require a column of an empty table",
    "partition by void",
    "drop a partition column that no snapshot used",
    "an upgrade sheds void fields",
    "drop spares borrowed files",
}


@pytest.mark.parametrize("case", [case for case in CASES if case.steps], ids=str)
def test_the_sql_leaves_nothing_to_plan(case, lake, judge):
    prepare(lake, case)
    script = printed_sql(lake, "--only", "definition")
    assert (NOT_EXPRESSIBLE in script) == (case.name in BEYOND_SQL), script
    if case.name in BEYOND_SQL:
        assert statements(script) == []
        return
    existed = lake.catalog.table_exists(case.old_name)
    before = judge.rows(lake.table(case.old_name).metadata_location) if existed else []

    run_script(judge, lake, script)

    plan = lake.plan("--only", "definition")
    assert (plan.status, plan.kinds) == (0, []), script + plan.text
    if "drop" not in case.new:
        live = lake.table(case.new["table"])
        expected = [through(row, live.schema().as_struct(), case.moved) for row in before]
        assert sorted(judge.rows(live.metadata_location), key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize("case", [case for case in CASES if case.blocked][::8], ids=str)
def test_a_blocked_table_is_only_comments(case, lake):
    prepare(lake, case)
    script = printed_sql(lake)
    assert f"-- blocked [{case.blocked.split()[0]}]" in script
    assert all(line.startswith("-- ") for line in script.splitlines())
