"""`--changed` and `--base`."""

import pytest
from pyiceberg.types import StringType

from tests.cli.repository import column_names, commit, git, table
from tests.support.lakehouse import Lakehouse

ONLY_ID = [{"name": "id", "type": "long"}]


def names(outcome):
    return [each["table"] for each in outcome.json["tables"]]


@pytest.fixture
def branch(repo):
    """`ods.mine` and `ods.theirs` are on main, and another branch is checked out."""
    for name in ("mine", "theirs"):
        repo.declare(table(f"ods.{name}"), f"{name}/t.yaml")
    commit(repo.root)
    git(repo.root, "checkout", "-b", "change")
    return repo


def test_another_teams_drift_does_not_fail_my_check(branch):
    branch.apply()
    branch.table("ods.theirs").update_schema().add_column("stray", StringType()).commit()
    assert (branch.plan().status, branch.plan("--changed", "main").status) == (1, 0)
    branch.declare(table("ods.mine", "coupon string"), "mine/t.yaml")
    outcome = branch.plan("--changed", "main")
    assert (outcome.status, names(outcome)) == (0, ["ods.mine"])
    branch.apply("--changed", "main")
    assert column_names(branch, "ods.mine") == ["id", "total", "coupon"]


def test_what_counts_is_the_resolved_declaration_at_the_merge_base(branch):
    git(branch.root, "checkout", "main")
    branch.declare(table("ods.theirs", "later int"), "theirs/t.yaml")
    commit(branch.root)
    git(branch.root, "checkout", "change")
    git(branch.root, "mv", "tables/mine/t.yaml", "tables/mine/möved.yml")
    for more in ([], ["--base", "main"]):
        assert names(branch.plan("--changed", "main", *more)) == []
    branch.declare({"properties": {"team": "a"}}, "mine/_defaults.yaml")
    assert names(branch.plan("--changed", "main")) == ["ods.mine"]


def test_a_linked_file_is_read_through_its_link(branch):
    (branch.root / "tables/mine/t.yaml").rename(branch.root / "shared.yaml")
    (branch.root / "tables/mine/t.yaml").symlink_to("../../shared.yaml")
    commit(branch.root)
    assert names(branch.plan("--changed", "HEAD")) == []


@pytest.mark.parametrize(
    ("file", "unknown"),
    [("tables/mine/t.yaml", ["ods.mine"]), ("tables/mine/_defaults.yaml", ["ods.mine"]), ("reconcile.yaml", None)],
)
def test_a_broken_base_does_not_fail_the_change_that_mends_it(branch, file, unknown):
    (branch.root / "tables/mine/_defaults.yaml").write_text("extra_columns: block")
    good = (branch.root / file).read_text()
    (branch.root / file).write_text("colums: [")
    commit(branch.root)
    (branch.root / file).write_text(good)
    for option in ("--changed", "--base"):
        outcome = branch.plan(option, "HEAD")
        assert (outcome.status, names(outcome)) == (0, unknown or ["ods.mine", "ods.theirs"])
    assert (outcome.kinds, set(outcome.hazards)) == ([], {"needs-catalog"})


def test_a_project_that_is_new_since_the_ref_is_all_changed(repo):
    git(repo.root, "commit", "--allow-empty", "-m", "start")
    repo.declare(table())
    assert repo.plan("--changed", "HEAD").kinds == repo.plan("--base", "HEAD").kinds == ["create_table"]


@pytest.mark.parametrize("option", ["--changed", "--base"])
@pytest.mark.parametrize("ref", ["mian", "--all", "--output=written", "", "HEAD:lake", "^main"])
def test_what_is_no_commit_is_refused(branch, option, ref):
    outcome = branch.run("plan", f"{option}={ref}")
    assert outcome.status == 1 and f"git knows no commit {ref!r}" in outcome.stderr
    assert not (branch.root / "written").exists()


def test_a_shallow_clone_and_no_clone_are_named(branch, tmp_path_factory):
    commit(branch.root)
    clone = tmp_path_factory.mktemp("clone")
    assert "not a git repository" in Lakehouse(tmp_path_factory.mktemp("plain")).run("plan", "--changed", "x").stderr
    git(clone, "clone", "--depth=1", "--no-single-branch", branch.root.parent.as_uri(), ".")
    git(branch.root, "commit", "--amend", "--allow-empty", "-m", "other")
    git(clone, "fetch", "--depth=1", "origin", "+change:refs/other")
    shallow = Lakehouse(clone / "lake")
    assert "Did you mean origin/main?" in shallow.run("plan", "--changed", "main").stderr
    for ref in ("refs/other", "origin/absent"):
        assert "fetch-depth: 0" in shallow.run("plan", "--changed", ref).stderr


def test_base_needs_no_credentials_and_gives_the_catalogs_steps(branch):
    branch.apply()
    columns = [*ONLY_ID, {"name": "amount", "type": "long", "renamed_from": "total"}, {"name": "d", "type": "date"}]
    branch.declare(table("ods.ours", columns=columns, partition_by=["d"], renamed_from="ods.mine"), "mine/t.yaml")
    live = [step["summary"] for step in branch.plan().json["tables"][0]["steps"]]
    branch.properties = {"type": "rest", "uri": "${UNSET_URI}", "credential": "${UNSET_CREDENTIAL}"}
    branch.configure()
    offline = branch.plan("--base", "main")
    assert [step["summary"] for step in offline.json["tables"][0]["steps"]] == live
    assert (offline.status, offline.json["base"]) == (0, "main")


def test_another_catalog_changes_every_table(branch):
    branch.apply()
    branch.configure(compaction={"memory": "1GB"})
    assert branch.plan("--base", "main").json["up_to_date"] == 2 and names(branch.plan("--changed", "main")) == []
    branch.properties["uri"] += "2"
    branch.configure()
    assert branch.plan("--changed", "main").kinds == ["create_table"] * 2
    assert branch.plan("--changed", "main", "--base", "main").hazards == ["needs-catalog"] * 2


def test_another_first_environment_changes_every_table(branch):
    settings = (branch.root / "reconcile.yaml").read_text()
    (branch.root / "reconcile.yaml").write_text(settings.replace("environments:\n", "environments:\n  local:\n"))
    commit(branch.root)
    (branch.root / "reconcile.yaml").write_text(settings)
    assert branch.plan("--changed", "HEAD").kinds == ["create_table"] * 2


@pytest.mark.parametrize("option", ["--changed", "--base"])
def test_a_table_that_loses_its_file_is_named(branch, option):
    branch.apply()
    (branch.root / "tables/mine/t.yaml").unlink()
    branch.declare(table("ods.ours", renamed_from="ods.theirs"), "theirs/t.yaml")
    outcome = branch.plan(option, "main")
    assert (outcome.status, names(outcome)) == (0, ["ods.mine", "ods.ours"])
    assert [each["code"] for each in outcome.json["tables"][0]["hazards"]] == ["no-longer-declared"]
    assert "Plan: 1 to change." in branch.run("plan", option, "main").stdout
    assert names(branch.plan(option, "main", "ods.ours")) == ["ods.ours"]
    branch.apply("--changed", "main")
    assert column_names(branch, "ods.mine") == ["id", "total"]


@pytest.mark.parametrize(("version", "kinds"), [(1, []), (2, []), (3, ["upgrade_format"])])
def test_base_does_not_know_a_format_that_was_never_declared(branch, version, kinds):
    branch.declare(table("ods.mine", format_version=version), "mine/t.yaml")
    outcome = branch.plan("--base", "main")
    assert (outcome.status, outcome.kinds) == (0, kinds) and "needs-catalog" in outcome.hazards


def test_base_blocks_going_back_from_a_declared_format(branch):
    branch.declare(table("ods.mine", format_version=2), "mine/t.yaml")
    commit(branch.root)
    branch.declare(table("ods.mine", format_version=1), "mine/t.yaml")
    assert branch.plan("--base", "HEAD").blocked == ["format-downgrade"]


def test_base_claims_nothing_that_only_the_catalog_knows(branch):
    branch.declare(
        table("ods.mine", {"name": "key", "type": "int", "required": True}, dropped_columns=["x"]), "mine/t.yaml"
    )
    branch.declare({"table": "ods.theirs", "drop": "with_data"}, "theirs/t.yaml")
    branch.declare({"table": "ods.undeclared", "drop": "with_data", "drop_id": "x"}, "undeclared.yaml")
    branch.declare({"table": "ods.dbt", "definition": "external", "retention": {"snapshots": "7d"}}, "dbt.yaml")
    outcome = branch.run("plan", "--base", "main")
    assert outcome.status == 0
    assert "blocked if the table has rows: key is new and required" in outcome.stdout
    assert outcome.stdout.count("drop table and delete all its data") == 2 and "0 files" not in outcome.stdout
    assert "retention.snapshots: 7d" in outcome.stdout and "does not exist" not in outcome.stdout
    assert "x is dropped if the table has such a column" in outcome.stdout
    assert "not with the catalog" in outcome.stdout


def test_base_blocks_what_the_files_alone_prove_and_cannot_be_applied(branch, tmp_path):
    branch.declare(table("ods.mine", columns=ONLY_ID), "mine/t.yaml")
    branch.declare(table("ods.theirs", columns=ONLY_ID, dropped_columns=["total"]), "theirs/t.yaml")
    outcome = branch.plan("--base", "main", "--out", tmp_path / "plan.json")
    assert (outcome.status, outcome.blocked, outcome.kinds) == (1, ["undeclared-column"], ["drop_column"])
    refused = branch.run("apply", "--yes", "--plan", tmp_path / "plan.json")
    assert (refused.status, refused.stdout) == (1, "") and "cannot be applied" in refused.stderr


def test_base_plans_hive_tables_with_no_metastore(repo):
    repo.configure(metastore="${UNSET_METASTORE}")
    repo.declare(table(format="hive"))
    commit(repo.root)
    repo.declare(table("ods.orders", "userId string", format="hive"))
    assert repo.plan("--base", "HEAD").kinds == ["add_column"]
