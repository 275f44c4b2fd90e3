from datetime import UTC, datetime, timedelta

import pytest
from pyiceberg.types import LongType, StringType

from tests.cli.repository import column_names, table
from tests.support.lakehouse import Lakehouse

DROP = {"table": "ods.orders", "drop": "with_data"}


@pytest.fixture
def saved(lake, tmp_path):
    """Saves the plan of a declaration, with `ods.orders` in place, and returns what applies it."""
    lake.declare(table())
    lake.apply()

    def save(declaration, *arguments):
        lake.declare(declaration)
        assert lake.run("plan", "--out", tmp_path / "plan.json", *arguments).status == 0
        return lambda *more, to=lake: to.run("apply", "--yes", "--plan", tmp_path / "plan.json", *more)

    return save


def test_only_what_was_reviewed_runs_whatever_the_files_say_now(lake, saved):
    apply = saved(table("ods.orders", "coupon string"))
    lake.declare(table("ods.orders", "other string"))
    lake.declare(table("ods.new"), "new.yaml")
    lake.declare("columns: [", "broken.yaml")
    lake.declare("files: [", "_defaults.yaml")
    assert apply().status == 0
    assert column_names(lake) == ["id", "total", "coupon"]
    assert lake.catalog.list_tables("ods") == [("ods", "orders")]


@pytest.mark.parametrize("declaration", [table("ods.orders", "coupon string"), DROP])
def test_a_changed_definition_is_refused_and_named(lake, saved, declaration):
    apply = saved(declaration)
    lake.table("ods.orders").update_schema().update_column("total", LongType()).add_column("x", StringType()).commit()
    outcome = apply()
    assert outcome.status == 1 and "[stale-plan]" in outcome.stdout
    assert "column total: int (id 2) → long (id 2)" in outcome.stdout and "column x: absent →" in outcome.stdout
    assert column_names(lake) == ["id", "total", "x"]


@pytest.mark.parametrize("declaration", [table("ods.orders", "coupon string"), DROP])
def test_another_table_under_the_name_is_refused(lake, saved, declaration):
    apply = saved(declaration)
    schema = lake.table("ods.orders").schema()
    lake.catalog.drop_table("ods.orders")
    lake.catalog.create_table("ods.orders", schema)
    outcome = apply()
    assert outcome.status == 1 and "another table has taken its name" in outcome.stdout
    assert column_names(lake) == ["id", "total"]


def test_a_table_that_has_gone_is_not_created(lake, saved):
    apply = saved(table("ods.orders", "coupon string"))
    lake.catalog.drop_table("ods.orders")
    assert "the table is gone" in apply().stdout
    assert lake.catalog.list_tables("ods") == []


def test_a_plan_for_another_catalog_is_refused_before_it_is_shown(saved, tmp_path):
    apply = saved(table("ods.new"))
    outcome = apply(to=Lakehouse(tmp_path / "other"))
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "another catalog" in outcome.stderr and "other/catalog.db" in outcome.stderr
    assert "was made for environment test, not prod" in apply("--env", "prod").stderr


@pytest.mark.parametrize(
    "declaration",
    [
        table("ods.orders", "coupon string", partition_by=["id"]),
        table(columns=[{"name": "id", "type": "long"}], dropped_columns=["total"]),
        table("ods.renamed", renamed_from="ods.orders"),
        DROP,
    ],
)
def test_new_rows_do_not_make_it_stale_and_a_second_apply_is_done(lake, saved, declaration):
    apply = saved(declaration)
    lake.append("ods.orders", [{"id": 1, "total": 1}])
    assert apply().status == 0
    lake.assert_converged()
    again = apply()
    assert again.status == 0 and "already" in again.stdout


def test_a_table_that_another_apply_created_counts_as_done(lake, saved):
    apply = saved(table("ods.new"))
    lake.apply()
    before = lake.table("ods.new").metadata_location
    assert apply().status == 0 and lake.table("ods.new").metadata_location == before


def test_a_stale_table_stops_no_other(lake, saved):
    lake.declare(table("ods.new"), "new.yaml")
    apply = saved(table("ods.orders", "coupon string"))
    lake.table("ods.orders").update_schema().add_column("x", StringType()).commit()
    assert apply().status == 1 and column_names(lake, "ods.new")


def test_maintenance_keeps_to_the_reviewed_tables_and_cutoffs(lake, saved):
    policy = {"retention": {"rows": {"column": "at", "keep": "30d"}}, "allow": ["mass-expiry"]}
    declarations = {name: table(f"ods.{name}", "at timestamptz", **policy) for name in ("orders", "other")}
    lake.declare(declarations["other"], "other.yaml")
    assert saved(declarations["orders"])().status == 0
    edge = datetime.now(UTC) - timedelta(days=30)
    lake.append("ods.orders", [{"id": 1, "at": edge - timedelta(days=9)}])
    apply = saved(declarations["orders"])

    # Past its time when the plan is applied, and not yet when it was made.
    late = datetime.now(UTC) - timedelta(days=30)
    lake.append("ods.orders", [{"id": 2, "at": late}, {"id": 3, "at": edge - timedelta(days=8)}])
    lake.append("ods.other", [{"id": 4, "at": edge - timedelta(days=9)}])
    assert apply().status == 0
    assert [row["id"] for name in ("ods.orders", "ods.other") for row in lake.rows(name)] == [2, 4]


def test_a_policy_that_has_changed_since_stops_the_reviewed_maintenance(lake, saved):
    def keeping(keep):
        return table("ods.orders", "d date", retention={"rows": {"column": "d", "keep": keep}}, allow=["mass-expiry"])

    saved(keeping("30d"))()
    lake.append("ods.orders", [{"id": 1, "d": datetime.now(UTC).date() - timedelta(days=60)}])
    apply = saved(keeping("30d"), "--only", "maintenance")
    lake.declare(keeping("400d"))
    lake.apply()
    assert "retention.rows: 30d by d → 400d by d" in apply().stdout
    assert len(lake.rows("ods.orders")) == 1


def test_a_definition_that_holds_a_credential_is_not_saved_with_stars_in_its_place(lake, tmp_path):
    lake.declare(table(comment="Loaded from postgres://reader:opensesame@db/orders"))
    outcome = lake.run("plan", "--out", tmp_path / "plan.json")
    assert outcome.status == 1 and "holds a credential" in outcome.stderr
    assert not (tmp_path / "plan.json").exists()


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format_version": 1, "tables": [', b"\xff"])
def test_what_is_no_plan_is_refused(lake, tmp_path, content):
    (tmp_path / "plan.json").write_bytes(content)
    assert "is not a whole saved plan" in lake.run("apply", "--yes", "--plan", tmp_path / "plan.json").stderr
