"""Which partitions of a Hive table `--partition` names."""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from reconciler.core.findings import Block
from reconciler.core.names import show_name
from reconciler.core.table import LiveTable
from reconciler.hive.rules.questions import NULL_PARTITION, Partition
from reconciler.maintenance.compaction.scope import unknown_field, unknown_value


def choose_partitions(
    selectors: Sequence[tuple[str, str]], partitions: Sequence[Partition], live: LiveTable
) -> Sequence[Partition] | Block:
    """Selectors that start with the same column are alternatives. Those that start with different ones must all hold.

    A selector may go on as SHOW PARTITIONS prints it: `("dt", "d0/hr=1")`.
    """
    columns = [each.source[0].lower() for each in live.definition.partition_by]
    by_column = defaultdict(list)
    for name, text in selectors:
        if name.lower() not in columns:
            return unknown_field(f"the table has no partition column {show_name(name)}", columns)
        by_column[name.lower()].append(text)
    for name, texts in by_column.items():
        wanted: set[Partition] = set()
        for text in texts:
            matching = _with_value(partitions, columns.index(name), text) or _on_path(partitions, columns, name, text)
            if isinstance(matching, Block):
                return matching
            wanted.update(matching)
        partitions = [each for each in partitions if each in wanted]
    return partitions


def _with_value(partitions: Sequence[Partition], position: int, text: str) -> list[Partition]:
    meant = {text, NULL_PARTITION} if text.lower() == "null" else {text}
    return [each for each in partitions if each.values[position] in meant]


def _on_path(partitions: Sequence[Partition], columns: list[str], first: str, text: str) -> Sequence[Partition] | Block:
    """In a path, Hive writes a value's `/`, `=`, `:` and the like as `%2F`, `%3D` and `%3A`."""
    levels = [level.partition("=") for level in f"{first}={text}".rstrip("/").split("/")]
    if not all(equals for _, equals, _ in levels):
        levels = [(first, "=", text)]
    for name, _, value in levels:
        if name.lower() not in columns:
            return unknown_field(f"the table has no partition column {show_name(name)}", columns)
        position = columns.index(name.lower())
        if not (matching := _with_value(partitions, position, unquote(value))):
            present = {each.values[position] for each in partitions}
            values = ["null" if each == NULL_PARTITION else each for each in present]
            return unknown_value(f"the table has no partition {first}={text}", values)
        partitions = matching
    return partitions
