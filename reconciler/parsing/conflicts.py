"""Finds declarations that are valid one by one but contradict each other."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from reconciler.core.locations import canonical
from reconciler.core.names import TableName, show_table
from reconciler.core.table import Declaration, DeclaredDrop, DeclaredTable
from reconciler.parsing.nodes import Entries
from reconciler.parsing.problems import Problem

KEYS_IN_CONFLICTS: tuple[str, ...] = ("table", "renamed_from", "location")
Written = tuple[Declaration, Entries]
"""A declaration, with the nodes of those keys that a conflict is reported at."""
Name = TypeVar("Name", bound=Hashable)


def conflicts(written: list[Written]) -> Iterator[Problem]:
    by_name: dict[TableName, Written] = {}
    for each in written:
        declaration, entries = each
        if (first := by_name.setdefault(declaration.name, each)) is not each:
            message = f"{show_table(declaration.name)} is also declared at {_where(first[0])}"
            yield entries["table"].problem(f"{message}: keep one, or give them different `environments`")
    tables = [table for table, _ in by_name.values() if isinstance(table, DeclaredTable)]

    hints = {table.name: table.renamed_from for table in tables if table.renamed_from}
    for name, message in rename_mistakes(hints, show_table):
        yield by_name[name][1]["renamed_from"].problem(message)
    for name, olds in hints.items():
        for old in olds:
            if old in by_name and isinstance(drop := by_name[old][0], DeclaredDrop):
                message = f"{show_table(old)} is both renamed here and dropped at {_where(drop)}: remove one of them"
                yield by_name[name][1]["renamed_from"].problem(message)
    yield from _overlapping_locations(tables, by_name)


def _overlapping_locations(tables: list[DeclaredTable], by_name: dict[TableName, Written]) -> Iterator[Problem]:
    located = [(canonical(location) + "/", table) for table in tables if (location := table.definition.location)]
    outer: tuple[str, DeclaredTable] | None = None
    for folder, table in sorted(located, key=lambda pair: pair[0]):
        if outer and folder.startswith(outer[0]):
            other = f"that of {show_table(outer[1].name)} ({_where(outer[1])})"
            message = f"this location {'is' if folder == outer[0] else 'is inside'} {other}"
            yield by_name[table.name][1]["location"].problem(f"{message}: give each table a folder of its own")
        else:
            outer = folder, table


def _where(declaration: Declaration) -> str:
    return f"{declaration.source.file}:{declaration.source.line}"


def rename_mistakes(hints: Mapping[Name, Sequence[Name]], show: Callable[[Name], str]) -> Iterator[tuple[Name, str]]:
    """Check the `renamed_from` of sibling columns or tables. Yield each new name that is at fault, with the reason."""
    claimed: dict[Name, Name] = {}
    for new, olds in hints.items():
        for old in olds:
            if old == new:
                yield new, f"{show(new)} is renamed from itself: remove its `renamed_from`"
            elif claimed.setdefault(old, new) != new:
                yield new, f"{show(claimed[old])} and {show(new)} are both renamed from {show(old)}: only one can be"
    try:
        TopologicalSorter({new: [old for old in olds if old != new] for new, olds in hints.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        advice = "to swap names, use a spare name in separate changes, and remove each `renamed_from` once applied"
        yield cycle[0], f"the renames form a cycle ({' → '.join(map(show, cycle[:10]))}): {advice}"
