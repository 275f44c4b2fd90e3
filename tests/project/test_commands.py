"""`validate`, `schema` and `init`, and the examples in the file reference."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from reconciler.project.json_schema import schema_text
from tests.cli.repository import git
from tests.project.loading import TABLE, load
from tests.project.test_project import PROJECT

REFERENCE = (Path(__file__).parents[2] / "docs/files.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.S)


def kind_of(example):
    return "table" if example.startswith("table:") else "project" if example.startswith("environments:") else "defaults"


def test_validate_checks_every_environment_without_credentials(lake):
    (lake.root / "reconcile.yaml").write_text(PROJECT)
    lake.declare(TABLE)
    assert lake.run("validate").stdout == "Valid: 1 table in dev, 1 table in prod.\n"
    lake.declare(TABLE + "comment: ${only_here}\nsort_by: [idd]")
    outcome = lake.run("validate")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert [line.split(": ")[0] for line in outcome.stderr.splitlines()] == [
        "tables/table.yaml:10:10",
        "tables/table.yaml:11:11",
    ]
    assert "only_here" not in lake.run("validate", "--env", "prod").text


def test_validate_outside_a_project(lake):
    (lake.root / "reconcile.yaml").unlink()
    (lake.root / "tables").rmdir()
    outcome = lake.run("validate")
    assert outcome.status == 1
    assert "reconcile init" in outcome.stderr


def test_the_references_examples_are_valid():
    paths = {"project": "reconcile.yaml", "defaults": "tables/_defaults.yaml"}
    files = {paths.get(kind_of(text), f"tables/{number}.yaml"): text for number, text in enumerate(EXAMPLES)}
    assert len(load(files, "prod", connect=False).declarations) == len(EXAMPLES) - 2
    assert not load(files, "local").declarations


def test_the_reference_names_every_key():
    schemas = [json.loads(schema_text(kind)) for kind in ("table", "defaults", "project")]
    maps = [each["properties"] for schema in schemas for each in (schema, *schema["definitions"].values())]
    assert [
        key for each in maps for key in each if not re.search(rf"[`.]{key}[`:]|^ *{key}:|[{{ ]{key}:", REFERENCE, re.M)
    ] == []


def test_the_schema_accepts_the_examples(lake):
    for example in [*EXAMPLES, TABLE + "files: off\nformat: ICEBERG\nproperties: {a: ~, b: 1}\nx-a: [1]"]:
        schema = lake.run("schema", "--for", kind_of(example)).json
        jsonschema.Draft7Validator(schema).validate(yaml.safe_load(example))
    jsonschema.Draft7Validator.check_schema(lake.run("schema").json)


@pytest.mark.parametrize(
    "text",
    ["table: a.b", TABLE + "colour: red", TABLE + "  - {name: x}", TABLE + "files: {size: 1}", TABLE + "drop: 1"],
)
def test_the_schema_rejects_mistakes(text):
    assert not jsonschema.Draft7Validator(json.loads(schema_text("table"))).is_valid(yaml.safe_load(text))


def test_init_writes_a_project_that_applies(lake):
    lake.root = lake.root / "new 100%41? folder"
    assert lake.run("init").status == 0
    assert list(lake.root.glob(".github/workflows/*.yml"))
    for file in ("reconcile.yaml", "tables/example/orders.yaml"):
        path = lake.root / file
        schema = path.parent / path.read_text().partition("$schema=")[2].partition("\n")[0]
        jsonschema.Draft7Validator(json.loads(schema.read_text())).validate(yaml.safe_load(path.read_text()))
    assert "create_table" in lake.plan().kinds
    lake.apply()
    lake.assert_converged()
    assert (lake.root / ".reconcile/catalog.db").exists()


def test_init_in_a_new_subfolder_puts_the_workflows_where_github_looks(lake):
    top, lake.root = lake.root, lake.root / "data/lake"
    git(top, "init")
    assert lake.run("init").status == 0
    assert list(top.glob(".github/workflows/*.yml")) and not (lake.root / ".github").exists()
    action = yaml.safe_load((top / ".github/actions/reconcile/action.yml").read_text())
    assert action["inputs"]["project"]["default"] == "data/lake"
    assert "create_table" in lake.plan().kinds


def test_init_overwrites_nothing_and_adds_no_table_to_a_project_in_use(lake):
    (lake.root / ".gitignore").write_text("mine\n")
    before = {path: path.read_bytes() for path in lake.root.iterdir() if path.is_file()}
    assert lake.run("init").status == 0
    assert {path: path.read_bytes() for path in before} == before
    assert not list((lake.root / "tables").iterdir())
