"""Reads the keys that refer to columns: `identifier`, `partition_by`, `sort_by` and `retention.rows`."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.declare import keys
from reconciler.declare.columns import UNREADABLE
from reconciler.declare.expressions import parse_column, parse_partition_field, parse_path, parse_sort_field
from reconciler.declare.nodes import Node
from reconciler.declare.problems import nearest
from reconciler.declare.reader import Reader, items
from reconciler.declare.units import parse_duration
from reconciler.model.layout import IDENTITY, VOID, PartitionField, SortField, Transform
from reconciler.model.names import ColumnPath, backticks, show_name, show_path
from reconciler.model.policy import RowRetention
from reconciler.model.sql_lists import split_list
from reconciler.model.table import Format
from reconciler.model.time_format import TIME_TYPES, check_time_format
from reconciler.model.types import Field, Primitive, Struct, children, resolve, walk

_MAX_ADVISED = 50
"""Looking for the column that was meant is slow, and of no use in a flood of mistakes."""
_UNORDERED = frozenset({"variant", "geometry", "geography"})


class References:
    def __init__(self, reader: Reader, columns: tuple[Field, ...], format_: Format) -> None:
        """`columns` is empty where they are not known, and then nothing is checked against them."""
        self.reader = reader
        self.columns = columns
        self.format = format_

    def expressions(self, node: Node | None) -> Iterator[Node]:
        """Yield the items of a YAML list, or of a list that was pasted from SQL, such as `ARRAY['day(ts)', 'id']`."""
        for item in items(node):
            if not isinstance(item.value, str) or any(column.name == item.value for column in self.columns):
                yield item
            else:
                yield from (Node(text, item.mark, item.plain) for text in split_list(item.value))

    def find(self, node: Node, names: tuple[str, ...]) -> tuple[ColumnPath, Primitive, list[Field]] | None:
        """A primitive column outside lists and maps: its path, its type, and the fields on the way to it."""
        if self.format == "hive":
            names = (next((c.name for c in self.columns if c.name.lower() == names[0].lower()), names[0]), *names[1:])
        top = next((column for column in self.columns if column.name == names[0]), None)
        if not self.columns or (top and any(field.type is UNREADABLE for _, field in walk((top,)))):
            return None
        if not (found := resolve(self.columns, names)):
            self.reader.refuse(node, f"there is no column {show_path(names)}{self.advice(names)}")
            return None
        path, field = found
        chain: list[Field] = []
        for name in path:
            chain.append(next(f for f in (children(chain[-1].type) if chain else self.columns) if f.name == name))
        if not all(isinstance(parent.type, Struct) for parent in chain[:-1]):
            self.reader.refuse(node, f"{show_path(path)} lies in a list or map, so a row has no single value of it")
        elif not isinstance(field.type, Primitive):
            self.reader.refuse(node, f"{show_path(path)} is a struct, list or map: name a column of a simple type")
        else:
            return path, field.type, chain
        return None

    def advice(self, names: tuple[str, ...]) -> str:
        if len(self.reader.problems) > _MAX_ADVISED:
            return ""
        if names[0].upper() in ("_PARTITIONTIME", "_PARTITIONDATE"):
            return ": a table keeps no time of ingestion, so add a column that the writer fills, and name that"
        every = list(walk(self.columns))
        if any(path == (".".join(names),) for path, _ in every):
            return f': for the column with a dot in its name, write "{backticks(".".join(names))}"'
        if heir := next((path for path, field in every if names[-1] in field.renamed_from), None):
            return f": use its new name, {show_path(heir)}"
        if close := nearest(show_path(names), [show_path(path) for path, _ in every[:1000]]):
            return f": did you mean {close}?"
        return ": declare it under `columns`, or remove this"

    def source(self, node: Node, names: tuple[str, ...], transform: Transform) -> ColumnPath | None:
        if not (found := self.find(node, names)):
            return None
        path, type_, _ = found
        if not transform.accepts(type_) or (type_.family in _UNORDERED and transform != VOID):
            self.reader.refuse(node, f"{transform.name} does not apply to {show_path(path)}, whose type is {type_}")
        return path

    def identifier(self, node: Node | None) -> tuple[ColumnPath, ...]:
        paths: list[ColumnPath] = []
        for item in self.expressions(node):
            if not (names := self.reader.parse(item, parse_column)) or not (found := self.find(item, names)):
                continue
            path, type_, chain = found
            if path in paths:
                self.reader.refuse(item, f"{show_path(path)} is repeated in the identifier")
            elif type_.name in ("float", "double"):
                self.reader.refuse(item, f"{show_path(path)} is a {type_}, which cannot identify a row")
            elif optional := next((field for field in chain if not field.required), None):
                self.reader.refuse(item, f"an identifier cannot be NULL: give {optional.name} `required: true`")
            paths.append(path)
        return tuple(paths)

    def partition_by(self, node: Node | None) -> tuple[PartitionField, ...]:
        fields: list[PartitionField] = []
        for item in self.expressions(node):
            typed = self.reader.parse(item, parse_partition_field)
            if typed and (path := self.source(item, typed.source, typed.transform)):
                field = replace(typed, source=path)
                if mistake := self.partition_mistake(field, fields):
                    self.reader.refuse(item, mistake)
                else:
                    fields.append(field)
        if node and self.format == "hive" and fields and len(fields) == len(self.columns):
            self.reader.refuse(node, "a Hive table needs at least one column that is not a partition column")
        return tuple(fields)

    def partition_mistake(self, field: PartitionField, earlier: list[PartitionField]) -> str | None:
        name = field.name or field.default_name
        if self.format == "hive" and (field.transform != IDENTITY or (name,) != field.source):
            return "a Hive table is partitioned by whole top-level columns: transforms and `as` need Iceberg"
        for other in earlier:
            if (other.source, other.transform) == (field.source, field.transform) and field.transform != VOID:
                return f"the partition field {field.expression} is repeated"
            if name == (other.name or other.default_name):
                return f"two partition fields are named {show_name(name)}: name one of them with `as`"
        own = field.transform in (IDENTITY, VOID) and name == ".".join(field.source)
        if not own and (resolve(self.columns, (name,)) or resolve(self.columns, tuple(name.split(".")))):
            return f"the partition field's name {show_name(name)} is also a column's: give it another with `as`"
        return None

    def sort_by(self, node: Node | None) -> tuple[SortField, ...]:
        fields: list[SortField] = []
        for item in self.expressions(node):
            typed = self.reader.parse(item, parse_sort_field)
            if typed and (path := self.source(item, typed.source, typed.transform)):
                if any((other.source, other.transform) == (path, typed.transform) for other in fields):
                    self.reader.refuse(item, f"the sort field {typed.transform.show(path)} is repeated")
                fields.append(replace(typed, source=path))
        return tuple(fields)

    def rows(self, node: Node) -> RowRetention | None:
        reader = self.reader
        entries = reader.mapping(node, "retention.rows", keys.ROWS)
        names = reader.needed(node, entries, "column", parse_path)
        keep = reader.needed(node, entries, "keep", parse_duration)
        spelled = reader.optional(entries, "format", str)
        if keep is not None and not keep:
            reader.refuse(entries["keep"], "this would delete every row: write `rows: off` to keep them all")
        if names and (found := self.find(entries["column"], names)):
            names, type_, _ = found
            if mistake := _age_mistake(show_path(names), type_, spelled):
                reader.refuse(entries["format" if spelled else "column"], mistake)
        return RowRetention(names, keep, spelled) if names and keep else None


def _age_mistake(column: str, type_: Primitive, spelled: str | None) -> str | None:
    if not spelled:
        if type_.family in TIME_TYPES:
            return None
        return (
            f"{column} is of type {type_}: name a date or timestamp, or say how a string or integer spells time "
            "with `format`, such as yyyyMMdd or epoch_millis"
        )
    try:
        check_time_format(spelled, type_)
    except ValueError as error:
        return str(error)
    return None
