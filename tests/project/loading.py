"""Loads projects that are given as text."""

import textwrap
from pathlib import Path

import pytest

from reconciler.parsing.problems import InvalidProject
from reconciler.project.project import load_project

ROOT = Path("/project")
TABLE = """\
table: ods.t
columns:
  - {name: id, type: long, required: true}
  - {name: ts, type: timestamptz}
  - {name: day, type: date}
  - {name: note, type: string}
  - {name: score, type: double, required: true}
  - {name: place, type: "struct<city:string not null>"}
  - {name: items, type: "list<struct<sku:string>>"}
"""
"""Nine lines, so that what a test appends starts on line 10."""
HIVE = "table: ods.t\nformat: hive\ncolumns:\n  - {name: id, type: long}\n  - {name: day, type: date}\n"


def load(files, environment=None, **options):
    files = files if isinstance(files, dict) else {"tables/t.yaml": files}
    content = {path: textwrap.dedent(text).encode() if isinstance(text, str) else text for path, text in files.items()}
    return load_project(ROOT, environment, files=content, **options)


def table(files, environment=None):
    [declared] = load(files, environment).declarations
    return declared


def mistakes(files, environment=None):
    with pytest.raises(InvalidProject) as caught:
        load(files, environment)
    return [str(problem) for problem in caught.value.problems]


def columns(*lines):
    return "table: ods.t\ncolumns:\n" + "".join(f"  - {line}\n" for line in lines)
