"""Tracks the column of row retention by its field id, since another column can take its name."""

from dataclasses import dataclass, replace

from reconciler.core.codes import Code
from reconciler.core.facts import Facts, Question
from reconciler.core.findings import Block
from reconciler.core.names import ColumnPath, show_path
from reconciler.core.policy import Policy
from reconciler.core.questions import PastNames
from reconciler.core.table import DeclaredTable, LiveTable
from reconciler.core.types import Field, children, resolve, walk


@dataclass(frozen=True)
class KeepsEverySchema(Question[bool]):
    """Whether the table's metadata still has all the schemas that the table has had. Other engines may remove some."""


def column_id(columns: tuple[Field, ...], path: ColumnPath) -> int | None:
    return found[1].id if (found := resolve(columns, path)) else None


def column_path(live: LiveTable, id_: int | None) -> ColumnPath | None:
    return next((path for path, column in walk(live.definition.columns) if column.id == id_), None)


def recorded_column_id(live: LiveTable, facts: Facts) -> int | None:
    """The id of the column that row retention was applied to, or None if that cannot be known.

    A record of version 1 has only the name. That is enough if the schemas show that just one column ever had it.
    """
    if live.record is None or live.record.policy.rows is None:
        return None
    if live.record.retention_column_id is not None:
        return live.record.retention_column_id
    if not facts[KeepsEverySchema()]:
        return None
    id_ = 0
    for name in live.record.policy.rows.column:
        holders = facts[PastNames()].get((id_, name), frozenset())
        if len(holders) != 1:
            return None
        (id_,) = holders
    return id_


def declared_column_id(declared: DeclaredTable, live: LiveTable, path: ColumnPath) -> int | None:
    """Return the id of the live column that a file means by `path`, even if its renames are not applied yet."""
    wanted, present, id_ = declared.definition.columns, live.definition.columns, None
    for name in path:
        column = next((each for each in wanted if each.name == name), None)
        by_name = {each.name: each for each in present}
        found = next(
            (by_name[each] for each in (name, *(column.renamed_from if column else ())) if each in by_name), None
        )
        if found is None:
            return None
        wanted, present, id_ = children(column.type) if column else (), children(found.type), found.id
    return id_


def retention_column_changed(live: LiveTable, path: ColumnPath, recorded: int | None, line: int) -> Block:
    """Return the block for when `path` no longer names the column that retention was applied to."""
    name, now = show_path(path), column_path(live, recorded)
    if recorded is None:
        problem = f"it is unknown whether {name} is the column that retention.rows was applied to."
    elif now is None:
        problem = f"the column {name} that retention.rows was applied to (field id {recorded}) has been dropped."
    elif now == path:
        problem = f"this change gives the name {name} to another column than retention.rows was applied to."
    else:
        problem = (
            f"the column {name} that retention.rows was applied to (field id {recorded}) is now called "
            f"{show_path(now)}. To go on expiring by it, give retention.rows that name, and apply."
        )
    message = (
        f"no row expires, because {problem} To expire by another column that is called {name}, remove retention.rows "
        "and apply, then put it back and apply again."
    )
    return Block(Code.RETENTION_COLUMN, message, line)


def align_row_retention(policy: Policy, other: Policy, *, same_column: bool) -> Policy:
    """Prepare `other` for comparison with `policy`, given whether their row retention uses the same column.

    If it does, `other` gets the column's name in `policy`. If it does not, `other` loses its row retention.
    """
    if not (policy.rows and other.rows):
        return other
    return replace(other, rows=replace(other.rows, column=policy.rows.column) if same_column else None)
