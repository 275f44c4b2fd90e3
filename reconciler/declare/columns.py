"""Reads `columns` and `dropped_columns`."""

from functools import partial

from reconciler.declare import keys
from reconciler.declare.expressions import parse_path, unquote
from reconciler.declare.nodes import Entries, Node
from reconciler.declare.problems import quoted
from reconciler.declare.reader import Reader, items
from reconciler.declare.renames import rename_mistakes
from reconciler.declare.start_empty import StartEmpty
from reconciler.declare.types import BARE_STRUCT, parse_type
from reconciler.declare.units import parse_count, parse_switch
from reconciler.model.names import show_name, show_path
from reconciler.model.table import DroppedColumn, Format
from reconciler.model.types import (
    FORMAT_3_TYPES,
    Field,
    ListOf,
    MapOf,
    Primitive,
    Struct,
    Type,
    children,
    needs_format_3,
    resolve,
    walk,
    with_children,
)

UNREADABLE = Primitive("?")
"""Stands for a type that has been reported, so that what refers to its column is not reported as well."""


def _name(text: str) -> str:
    if not text:
        raise ValueError("a column's name cannot be empty")
    if len(text) > 2 and text[0] == text[-1] == "`":
        return unquote(text)
    return text


class ColumnReader:
    def __init__(self, reader: Reader, format_: Format, format_version: int | None, start_empty: StartEmpty) -> None:
        self.reader = reader
        self.start_empty = start_empty
        self.format = format_
        self.before_format_3 = format_version is not None and format_version < 3
        self.parse_type = partial(parse_type, format_=format_)

    def fields(self, node: Node) -> tuple[Field, ...]:
        if not isinstance(node.value, list) or not node.value:
            self.reader.refuse(node, "expected a list of columns, each like `- {name: id, type: long}`")
            return ()
        fields: dict[str, Field] = {}
        hinted: dict[str, Node] = {}
        for item in node.value:
            if (field := self.field(item)) is None:
                continue
            key = field.name.lower() if self.format == "hive" else field.name
            if (first := fields.setdefault(key, field)) is not field:
                case = "" if first.name == field.name else " (Hive ignores letter case)"
                self.reader.refuse(item, f"the column {quoted(field.name)} is repeated from line {first.line}{case}")
            elif field.renamed_from:
                hinted[field.name] = item
        if hinted:
            hints = {field.name: field.renamed_from for field in fields.values() if field.renamed_from}
            for name, message in rename_mistakes(hints, show_name):
                self.reader.refuse(hinted[name], message)
        return tuple(fields.values())

    def field(self, node: Node) -> Field | None:
        reader = self.reader
        written = node.value
        if not isinstance(written, dict) or (len(written) == 1 and not written.keys() & keys.COLUMN.keys()):
            reader.refuse(node, "write a column with `name` and `type`, like `- {name: id, type: long}`")
            return None
        entries = reader.mapping(node, "a column", keys.COLUMN)
        name = reader.needed(node, entries, "name", _name)
        type_ = reader.needed(node, entries, "type", self.parse_type) or UNREADABLE
        line = node.line
        if name and not name.isprintable() and entries["name"].plain:
            reader.refuse(entries["name"], f"{quoted(name)} holds an invisible character: retype it, or add quotes")
        if not isinstance(type_, Primitive) or "fields" in entries:
            type_ = self.filled(type_, entries, line)
        if self.before_format_3:
            self.check_version(type_, entries)
        if len(entries) == 2 and name and type_ is not UNREADABLE:
            return Field(name, type_, line=line)
        required = bool(reader.optional(entries, "required", parse_switch))
        if required and self.format == "hive":
            reader.refuse(entries["required"], "a Hive table cannot enforce `required`: remove it, or use Iceberg")
        comment = reader.optional(entries, "comment", str) or None
        hint = entries.get("renamed_from")
        if hint and hint.plain and "," in hint.value:
            reader.refuse(hint, "put several former names in brackets, and one with a comma in quotes")
        olds = [old for item in items(hint) if (old := reader.parse(item, _name))]
        replaces = self.start_empty.of_column(entries)
        return Field(name, type_, required, comment, 0, tuple(dict.fromkeys(olds)), line, replaces) if name else None

    def filled(self, type_: Type, entries: Entries, line: int) -> Type:
        """The type with `fields` in its bare struct, and with a line on the fields that it spells inline."""
        node = entries.get("fields")
        node = None if node is None or node.is_null else node
        fields = self.fields(node) if node else ()
        bare = 0

        def fill(inner: Type) -> Type:
            nonlocal bare
            if inner is BARE_STRUCT:
                bare += 1
                return Struct(fields)
            inside = (Field(f.name, fill(f.type), f.required, f.comment, line=line) for f in children(inner))
            return with_children(inner, tuple(inside))

        result = fill(type_)
        if bare > 1:
            self.reader.refuse(entries["type"], "`fields` fills one bare struct: write the others as struct<a:int>")
        elif bare and not node:
            self.reader.refuse(entries["type"], "a bare struct needs `fields`, or write it as struct<a:int>")
        elif node and not bare and type_ is not UNREADABLE:
            self.reader.refuse(node, "`fields` needs a bare struct to fill, as in `type: list<struct>`", at_key=True)
        return UNREADABLE if bare and not fields else result

    def check_version(self, type_: Type, entries: Entries) -> None:
        line = entries["type"].line if "type" in entries else 0
        for _, field in walk((Field("", type_, line=line),)):
            if isinstance(field.type, Primitive) and field.type.family in FORMAT_3_TYPES and field.line <= line:
                self.reader.refuse(entries["type"], f"the type {field.type} {needs_format_3(field.type)}")


def read_dropped_columns(reader: Reader, node: Node | None, columns: tuple[Field, ...]) -> tuple[DroppedColumn, ...]:
    dropped: dict[tuple[str, ...], DroppedColumn] = {}
    for item in items(node):
        if isinstance(item.value, dict):
            entries = reader.mapping(item, "a dropped column", keys.DROPPED_COLUMN)
            names = reader.needed(item, entries, "name", parse_path)
            id_ = reader.optional(entries, "id", partial(parse_count, least=0))
        else:
            names, id_ = reader.parse(item, parse_path), None
        if names is None:
            continue
        shown = show_path(names)
        if names in dropped:
            reader.refuse(item, f"{shown} is repeated in dropped_columns")
        elif declared := resolve(columns, names):
            reader.refuse(item, f"{shown} is both dropped and declared on line {declared[1].line}: remove one of them")
        elif heir := next((f for f in _siblings(columns, names) if names[-1] in f.renamed_from), None):
            reader.refuse(item, f"{shown} is both dropped and renamed to {show_name(heir.name)}: remove one of them")
        dropped[names] = DroppedColumn(names, id_)
    return tuple(dropped.values())


def _siblings(columns: tuple[Field, ...], names: tuple[str, ...]) -> tuple[Field, ...]:
    if len(names) == 1:
        return columns
    if not (parent := resolve(columns, names[:-1])):
        return ()
    type_ = parent[1].type
    while isinstance(type_, ListOf | MapOf):
        type_ = children(type_)[-1].type
    return children(type_)
