"""What a case is, and how its lakehouse is brought to the moment before the change."""

from collections.abc import Callable
from dataclasses import dataclass, field

import yaml

from tests.harness.rows import sample_rows

TABLE = "db.t"


def column(spec, **keys):
    """`"amount decimal(9,2)"`, with a closing `!` for required."""
    name, type_ = spec.split(" ", 1)
    return {"name": name, "type": type_.removesuffix("!"), **({"required": True} if spec.endswith("!") else {}), **keys}


def nested(spec, *fields, **keys):
    return column(spec, fields=_columns(fields), **keys)


def table(*columns, **keys):
    return {"table": TABLE, "columns": _columns(columns), **keys}


def drop(mode, **keys):
    return {"table": TABLE, "drop": mode, **keys}


def _columns(columns):
    return [column(each) if isinstance(each, str) else each for each in columns]


@dataclass(frozen=True)
class Case:
    name: str
    old: dict | list | None
    """A declaration, or several applied in turn with rows written after each. None starts with no table."""
    new: dict
    steps: str = ""
    """The expected kinds, in order."""
    hazards: str = ""
    blocked: str = ""
    says: str = ""
    """Text that the plan must hold."""
    rows: bool = True
    moved: dict = field(default_factory=dict)
    """The old name of each dotted path that has other values than before: None for a new column under an old name."""
    setup: Callable | None = None
    """What other tools do to the lakehouse before the change."""
    check: Callable | None = None
    like_fresh: bool = True
    """False where the table rightly keeps something that its file does not declare."""
    any_catalog: bool = True
    """False where the case depends on the SQLite catalog."""

    def __str__(self):
        return self.name

    @property
    def stages(self):
        return [] if self.old is None else self.old if isinstance(self.old, list) else [self.old]

    @property
    def old_name(self):
        return self.stages[-1]["table"] if self.stages else TABLE


def retype(old, new, **expected):
    return Case(f"{old} to {new}", table("id long", f"x {old}"), table("id long", f"x {new}"), **expected)


def prepare(lake, case):
    """Build the old table with its rows, then write the new declaration, unapplied."""
    for number, stage in enumerate(case.stages):
        lake.declare(lake_text(stage, lake))
        lake.apply("--only", "definition")
        if case.rows and "drop" not in stage:
            lake.append(stage["table"], sample_rows(lake.table(stage["table"]).schema(), start=10 * number))
    if case.setup:
        case.setup(lake)
    lake.declare(lake_text(case.new, lake))


def lake_text(declaration, lake):
    """A declaration in which `@root` stands for the lakehouse's folder, `@uuid` for the table's identity, and
    `@dropped` for that of the table that was dropped under its name."""
    text = yaml.safe_dump(declaration, sort_keys=False).replace("@root", str(lake.root))
    if "@dropped" in text:
        text = text.replace("@dropped", lake.catalog.load_namespace_properties("db")["reconcile.dropped.t"])
    return text.replace("@uuid", str(lake.table(TABLE).metadata.table_uuid)) if "@uuid" in text else text
