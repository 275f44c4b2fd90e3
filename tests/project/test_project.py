from datetime import timedelta

import pytest

from reconciler.core.errors import ReconcileError
from reconciler.core.policy import FilesPolicy, Policy
from reconciler.core.project import CompactionSettings
from reconciler.core.secrets import redact
from reconciler.parsing.problems import InvalidProject
from reconciler.project.project import find_root, load_project
from tests.project.loading import HIVE, TABLE, load, mistakes, table

PROJECT = """
environments:
  dev:
    catalog: {type: sql, uri: "sqlite:///db/c.db", warehouse: ../ware house}
    variables: {schema: dev, size: "off"}
  prod:
    catalog:
      type: rest
      warehouse: team/lake
      credential: ${TEST_CREDENTIAL}
      ssl: {cabundle: /ca.pem}
    spark: {remote: "sc://spark:15002", conf: {a.b: 1}}
    compaction: {memory: 1GB}
    variables: {schema: ods, size: 1GB, only_here: 9d}
"""
DEFAULTS = {
    "reconcile.yaml": """
        defaults:
          files: {target_size: 64MB, min_files: 9}
          retention: {snapshots: 7d, orphan_files: 3d}
          properties: {team: data, write.format.default: parquet}
    """,
    "tables/a/_defaults.yaml": "retention: {snapshots: 1d}\nextra_columns: keep",
}


def test_with_no_project_file_the_catalog_is_embedded_and_nothing_is_created(tmp_path):
    environment = load_project(tmp_path, None).environment
    assert (environment.name, environment.catalog_name) == ("local", "local")
    assert environment.catalog["uri"] == f"sqlite:///{tmp_path}/.reconcile/catalog.db"
    assert environment.catalog["warehouse"] == f"file://{tmp_path}/.reconcile/warehouse"
    assert not list(tmp_path.iterdir())


def test_the_first_environment_is_the_default_and_paths_start_at_the_root():
    project = load({"reconcile.yaml": PROJECT, "tables/t.yaml": TABLE + "location: data/100% t/"})
    expected = {"type": "sql", "uri": "sqlite:////project/db/c.db", "warehouse": "file:///ware house"}
    assert project.environment.catalog == expected
    assert project.declarations[0].definition.location == "file:///project/data/100% t"


@pytest.mark.parametrize("location", ["./data/t", "file:data/t", "file://data/t", "file:///project/data/t"])
def test_no_location_depends_on_the_working_directory(location):
    assert table(TABLE + f"location: {location}").definition.location == "file:///project/data/t"


def test_only_the_chosen_environment_reads_the_process_environment(monkeypatch):
    files = {"reconcile.yaml": PROJECT}
    assert mistakes(files, "prod") == ["reconcile.yaml:10:19: the environment variable TEST_CREDENTIAL is not set"]
    assert load(files, "prod", connect=False).environment.catalog["credential"] == "${TEST_CREDENTIAL}"
    monkeypatch.setenv("TEST_CREDENTIAL", "client-7f3a:s3cr3t-91b2")
    environment = load(files, "prod").environment
    assert (environment.catalog["warehouse"], environment.catalog["ssl.cabundle"]) == ("team/lake", "/ca.pem")
    assert redact(environment.catalog["credential"]) == "***"
    assert environment.spark.conf == {"a.b": "1"}
    assert environment.compaction == CompactionSettings(memory=2**30)
    [message] = mistakes(files | {"tables/t.yaml": TABLE + "comment: ${TEST_CREDENTIAL}"}, "prod")
    assert "has no variable" in message


@pytest.mark.parametrize(
    "catalog",
    [
        "{token:hunter2}",
        "{token: a,hunter2}",
        "{uri: postgresql://me:hunter2@${HOST}/db}",
        "{token: hunter2: x}",
        "{token: *hunter2}",
        "{token: !hunter2 a}",
        "{token: [hunter2]}",
        "{token: 'hunter2${'}",
        "postgresql://me:hunter2@db",
        "\n      token: @hunter2",
    ],
)
def test_no_message_repeats_a_credential(catalog):
    assert "hunter2" not in str(mistakes({"reconcile.yaml": f"environments:\n  a:\n    catalog: {catalog}"}))


def test_an_unknown_environment_names_the_nearest():
    with pytest.raises(ReconcileError, match="did you mean 'prod'"):
        load({"reconcile.yaml": PROJECT}, "prd")


def test_variables_and_environments():
    files = {
        "reconcile.yaml": PROJECT,
        "tables/t.yaml": TABLE.replace("ods", "${schema}") + "comment: $${x}\nfiles:\n  target_size: ${size}",
        "tables/prod/_defaults.yaml": "environments: [prod]\nretention:\n  snapshots: ${only_here}",
        "tables/prod/u.yaml": "table: a.u\ndefinition: external",
        "tables/u.yaml": "table: a.u\ndrop: keep_data\nenvironments: dev",
    }
    drop, dev = load(files).declarations
    external, prod = load(files, "prod", connect=False).declarations
    assert (dev.name, dev.definition.comment, dev.policy.files) == (("dev", "t"), "${x}", FilesPolicy())
    assert (prod.name, prod.policy.files.target_size) == (("ods", "t"), 2**30)
    assert (drop.with_data, external.policy.snapshots) == (False, timedelta(days=9))


def test_the_nearest_default_wins_key_by_key():
    declared = table(DEFAULTS | {"tables/a/b/t.yaml": TABLE + "files: {min_files: 3}\nproperties: {team: ~, x: y}"})
    expected = Policy(FilesPolicy(64 * 2**20, 3), snapshots=timedelta(days=1), orphan_files=timedelta(days=3))
    assert (declared.policy, declared.keep_extra_columns) == (expected, True)
    assert declared.definition.properties == {"write.format.default": "parquet", "x": "y"}
    assert declared.source.inherited["retention.snapshots"] == "tables/a/_defaults.yaml"
    assert declared.source.inherited["retention.orphan_files"] == "reconcile.yaml"
    assert "files.min_files" not in declared.source.inherited


def test_off_cancels():
    declared = table(DEFAULTS | {"tables/t.yaml": TABLE + "files: off\nretention: {orphan_files: OFF}"})
    assert declared.policy == Policy(snapshots=timedelta(days=7))


def test_hive_tables_skip_icebergs_defaults():
    declared = table(DEFAULTS | {"tables/t.yaml": HIVE})
    assert (declared.policy, declared.definition.properties) == (Policy(FilesPolicy(64 * 2**20, 9)), {"team": "data"})


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"tables/_defaults.yaml": "retention: {rows: {column: a, keep: 1d}}"}, "1:13: retention.rows"),
        ({"tables/_defaults.yaml": "allow: [mass-expiry]"}, "1:1: unknown key"),
        ({"tables/_defaults.yaml": "", "tables/_defaults.yml": ""}, "another defaults file"),
        ({"reconcile.yaml": "environments: {a: {catalog: {type: rets}}}"}, "did you mean 'rest'"),
        ({"reconcile.yml": ""}, "rename this file"),
        ({"reconcile.yaml": "environments: {prod: {}}"}, "needs a `catalog`"),
        ({"reconcile.yaml": "enviroments: {}", "tables/t.yaml": TABLE + "environments: [prod]"}, "'environments'"),
    ],
)
def test_mistakes_outside_tables(files, says):
    [message] = mistakes(files)
    assert says in message


def test_files_on_disk(tmp_path):
    root = tmp_path / "project"
    (root / "tables/a").mkdir(parents=True)
    (root / "tables/a/t.YML").write_text(TABLE)
    for ignored in ("a/._t.yaml", "a/t.yaml~", "README.md"):
        (root / "tables" / ignored).write_bytes(b"\0")
    assert find_root(root / "tables/a") == root
    assert [each.source.file for each in load_project(root, None).declarations] == ["tables/a/t.YML"]

    (tmp_path / "private.yaml").write_text("key: value")
    (root / "tables/link.yaml").symlink_to(tmp_path / "private.yaml")
    with pytest.raises(InvalidProject, match=r"^tables/link.yaml:1:1: this link leads out of the project[^\n]*$"):
        load_project(root, None)
