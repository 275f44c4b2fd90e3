"""Finds the partitions that `--partition` names, in a table of any format.

Selectors that start with the same field are alternatives, and those that start with different fields must all match.
A value is read as typed, then without SQL's quotes, and then as a path such as `dt=d0/hr=1` from SHOW PARTITIONS.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import unquote

from reconciler.core.codes import Code
from reconciler.core.findings import Block
from reconciler.core.units import some
from reconciler.maintenance.compaction.values import Value

Item = TypeVar("Item")
"""What is being selected: a data file or a partition."""
Conditions = list[tuple[str, Value]]
"""Fields, each with the stored value that it must have."""


@dataclass(frozen=True)
class SelectableField(Generic[Item]):
    """What the selector needs to know about one partition field."""

    values: Callable[[Sequence[Item]], Iterable[tuple[Item, Value]]]
    """Pairs each item with its stored value, and leaves out the items that lack the field."""
    meanings: Callable[[str], Iterable[Value]]
    """The stored values that a text can stand for."""
    show: Callable[[Value], str]
    is_alias: bool = False
    """An alias is accepted, but messages do not list it."""

    def group(self, items: Sequence[Item]) -> dict[Value, list[Item]]:
        groups: dict[Value, list[Item]] = {}
        for item, value in self.values(items):
            groups.setdefault(value, []).append(item)
        return groups

    def read(self, text: str, present: Mapping[Value, object]) -> list[Value]:
        """Return the values among `present` that the text means, as typed or else without its spaces and quotes."""
        readings = ([value for value in self.meanings(each) if value in present] for each in (text, _unquoted(text)))
        return next(filter(None, readings), [])


@dataclass(frozen=True)
class Selected(Generic[Item]):
    items: Sequence[Item]
    alternatives: list[list[Conditions]]
    """For each field that starts a selector, the conditions of which an item has to meet one set."""


def select_partitions(
    selectors: Sequence[tuple[str, str]], items: Sequence[Item], fields: Mapping[str, SelectableField[Item]]
) -> Selected[Item] | Block:
    """Return the items that the selectors name, in their order, or a block if a selector matches nothing."""
    texts: dict[str, list[str]] = {}
    for typed, text in selectors:
        if isinstance(name := _field_name(typed, fields), Block):
            return name
        texts.setdefault(name, []).append(text)
    alternatives = []
    for name, values in texts.items():
        groups = fields[name].group(items)
        matches: list[tuple[Conditions, Sequence[Item]]] = []
        for text in values:
            exact = [([(name, value)], groups[value]) for value in fields[name].read(text, groups)]
            if isinstance(found := exact or _follow_path(name, text, items, fields), Block):
                return found
            matches += found
        chosen = {id(item) for _, matching in matches for item in matching}
        items = [item for item in items if id(item) in chosen]
        alternatives.append([conditions for conditions, _ in matches])
    return Selected(items, alternatives)


def _follow_path(
    first: str, text: str, items: Sequence[Item], fields: Mapping[str, SelectableField[Item]]
) -> Sequence[tuple[Conditions, Sequence[Item]]] | Block:
    """Match `first=text` as a path, in which a value's `/`, `=` and `:` are written as `%2F`, `%3D` and `%3A`."""
    levels = [level.partition("=") for level in f"{first}={text}".rstrip("/").split("/")]
    if not all(equals for _, equals, _ in levels):
        levels = [(first, "=", text)]
    matches: list[tuple[Conditions, Sequence[Item]]] = [([], items)]
    for typed, _, value in levels:
        if isinstance(name := _field_name(typed, fields), Block):
            return name
        field = fields[name]
        grouped = [(conditions, field.group(matching)) for conditions, matching in matches]
        present = dict.fromkeys(each for _, groups in grouped for each in groups)
        if not (meant := field.read(unquote(value), present)):
            shown = sorted(map(field.show, present))
            way_out = f"The values are: {some(shown)}" if shown else "Leave out --partition"
            return Block(Code.UNKNOWN_PARTITION, f"the table has no partition {first}={text}. {way_out}")
        matches = [
            ([*conditions, (name, each)], groups[each])
            for conditions, groups in grouped
            for each in meant
            if each in groups
        ]
    return matches


def _field_name(typed: str, fields: Mapping[str, SelectableField[Item]]) -> str | Block:
    """Find the field of exactly this name, or else the one that differs only in letter case."""
    names = [typed] if typed in fields else [name for name in fields if name.lower() == typed.lower()]
    if len(names) == 1:
        return names[0]
    listed = [name for name, field in fields.items() if not field.is_alias]
    way_out = f"Use one of: {some(listed, 20)}" if listed else "It is unpartitioned: leave out --partition"
    return Block(Code.UNKNOWN_PARTITION, f"the table has no partition field {typed}. {way_out}")


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
