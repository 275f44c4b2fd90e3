import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from reconciler.cli import COMMANDS, run
from tests.cli.repository import table

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/commands.md").read_text()


def options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_its_commands_section(lake, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "200")
    rows = re.findall(r"^\W+?(--[a-z-]+)", re.sub(r"\x1b\[[\d;]*m", "", lake.run(command, "--help").stdout), re.M)
    shared, *sections = MANUAL.split("\n## ")
    [section] = [each for each in sections if each.startswith(f"`{command}`")]
    assert "--debug" in rows and set(rows) <= options(shared + section)


def test_help_lists_every_command_in_order_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "reconciler", "-h"], capture_output=True, text=True
    )
    listed = re.findall(r"^\W ([a-z]+)  ", re.sub(r"\x1b\[[\d;]*m", "", done.stdout), re.M)
    assert listed == list(COMMANDS)
    source = "".join(file.read_text() for file in (ROOT / "reconciler/cli").glob("*_commands.py"))
    assert set(listed) == set(re.findall(r"^def ([a-z]+)_?\(", source, re.M))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"pyiceberg", "pyarrow", "pydantic", "requests", "sqlglot", "yaml"}


def test_the_version_is_the_packages(capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (run(["--version"]), capsys.readouterr().out) == (0, f"reconcile {version}\n")


def test_a_missing_file_is_named_plainly(lake):
    assert lake.run("apply", "--plan", "absent.json").stderr == "error: absent.json: No such file or directory\n"


def test_the_json_plans_fields_are_named(lake):
    lake.declare(table())
    document = lake.run("apply", "--yes", "--format", "json").json
    fields = {*document, *document["tables"][0]["steps"][0], *document["results"][0]}
    assert fields <= set(re.findall(r"`(\w+)(?:\[\])?`", MANUAL.partition("## The JSON plan")[2]))


def test_the_actions_inputs_and_outputs_are_named():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    page = (ROOT / "docs/github-actions.md").read_text()
    assert [name for name in (*action["inputs"], *action["outputs"]) if f"| `{name}` |" not in page] == []
