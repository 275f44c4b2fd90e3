"""Reads one document of a table file."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from reconciler.declare import keys
from reconciler.declare.columns import ColumnReader, read_dropped_columns
from reconciler.declare.expressions import parse_table_name
from reconciler.declare.nodes import Entries, Node
from reconciler.declare.paths import anchor_location
from reconciler.declare.problems import quoted
from reconciler.declare.reader import Reader, choice, items, misspelled
from reconciler.declare.references import References
from reconciler.declare.settings import Settings, overlay
from reconciler.declare.start_empty import StartEmpty
from reconciler.declare.units import parse_switch
from reconciler.model.locations import is_store_root
from reconciler.model.names import TableName
from reconciler.model.policy import WAIVABLE
from reconciler.model.table import Declaration, DeclaredDrop, DeclaredTable, Definition, Format, Source

_format = choice("format", "iceberg", "hive")
_format_version = choice("format_version", "1", "2", "3")
_drop = choice("way to drop", "with_data", "keep_data")
_definition = choice("value of definition", "external")
_waivable = choice("code to allow", *WAIVABLE)
_stored_as = choice("value of stored_as", *keys.STORED_AS)


def read_declaration(
    reader: Reader, root: Path, document: Node, entries: Entries, defaults: Settings, owns_files: bool = False
) -> Declaration:
    """What has been reported is left out of the result, and an unreadable name is ()."""
    written = reader.optional(entries, "format", _format)
    # A format that has been reported is guessed, so that its keys are not reported as well.
    hive = written == "hive" if written else "format" in entries and _meant_hive(entries)
    format_: Format = "hive" if hive else "iceberg"
    parse_name = partial(_table_name, format_)
    name = reader.needed(document, entries, "table", parse_name) or ()
    allow = tuple(sorted({code for item in items(entries.get("allow")) if (code := reader.parse(item, _waiver))}))
    lines = {key: node.line for key, node in entries.items()}
    line = lines.get("table", document.line)

    if format_ == "hive":
        entries = _refuse(reader, entries, ["owns_files"], "is for Iceberg tables: remove it from this Hive table")
        owns_files = False

    if "drop" in entries:
        _refuse(reader, entries, entries.keys() - keys.DROP, "cannot stand beside `drop`, which replaces a declaration")
        with_data = reader.needed(document, entries, "drop", _drop) == "with_data"
        drop_id = reader.optional(entries, "drop_id", str.strip) or None
        return DeclaredDrop(name, with_data, format_, drop_id, allow, Source(document.file, line, lines), owns_files)

    if external := "definition" in entries:
        reader.needed(document, entries, "definition", _definition)
        why = "cannot stand beside `definition: external`, which leaves the definition to another tool"
        entries = _refuse(reader, entries, entries.keys() - keys.EXTERNAL, why)
    elif "columns" not in entries and isinstance(document.value, dict) and not misspelled("columns", document.value):
        reader.refuse(document, "`columns` is missing: list them, or write `definition: external`")
    entries = _refuse(reader, entries, ["drop_id"], "needs `drop` beside it")
    if format_ == "hive":
        entries = _refuse(reader, entries, keys.ICEBERG_ONLY, "is for Iceberg tables: remove it from this Hive table")
    else:
        entries = _refuse(reader, entries, keys.HIVE_ONLY, "is for Hive tables: remove it, or write `format: hive`")

    start_empty = StartEmpty(reader, defaults.environment, defaults.environments)
    version = int(reader.optional(entries, "format_version", _format_version) or 0) or None
    columns = (
        ColumnReader(reader, format_, version, start_empty).fields(entries["columns"]) if "columns" in entries else ()
    )
    references = References(reader, columns, format_)
    settings = overlay(reader, defaults, entries, format_)
    rows = settings.get("retention.rows")
    olds = [old for item in items(entries.get("renamed_from")) if (old := reader.parse(item, parse_name))]
    return DeclaredTable(
        name=name,
        definition=Definition(
            columns=columns,
            comment=reader.optional(entries, "comment", str) or None,
            identifier=references.identifier(entries.get("identifier")),
            partition_by=references.partition_by(entries.get("partition_by")),
            sort_by=references.sort_by(entries.get("sort_by")),
            properties=settings.properties(),
            location=reader.optional(entries, "location", partial(_location, root)),
            format_version=version,
            stored_as=reader.optional(entries, "stored_as", _stored_as),
            external=reader.optional(entries, "external", parse_switch),
        ),
        format=format_,
        policy=replace(settings.policy(references.rows(rows) if rows else None, allow), owns_files=owns_files),
        renamed_from=tuple(dict.fromkeys(olds)),
        dropped_columns=read_dropped_columns(reader, entries.get("dropped_columns"), columns),
        keep_extra_columns=not external and settings.get("extra_columns") == "keep",
        foreign_definition=external,
        start_empty=start_empty.of_table(entries),
        source=Source(document.file, line, lines, settings.inherited(document.file)),
    )


def _meant_hive(entries: Entries) -> bool:
    return not entries["format"].is_null and not entries.keys().isdisjoint(keys.HIVE_ONLY)


def _refuse(reader: Reader, entries: Entries, unwanted: Iterable[str], why: str) -> Entries:
    found = entries.keys() & unwanted
    for key in found:
        reader.refuse(entries[key], f"`{key}` {why}", at_key=True)
    return {key: node for key, node in entries.items() if key not in found} if found else entries


def _table_name(format_: Format, text: str) -> TableName:
    name = parse_table_name(text)
    if format_ == "iceberg":
        return name
    if len(name) != 2:
        raise ValueError(f"a Hive table is named database.table, and {quoted(text)} has {len(name)} parts")
    return tuple(part.lower() for part in name)


def _location(root: Path, text: str) -> str:
    if not text.strip():
        raise ValueError("the location is empty: remove it to let the catalog choose")
    if re.search(r"://[^/@]*:[^/]*@", text):
        raise ValueError("the location holds a password: give credentials to the catalog in reconcile.yaml")
    if re.match(r"(s3[an]?|gcs?|gs|abfss?|wasbs?|oss)(:(?!//[^/])|//)", text.strip(), re.I):
        raise ValueError(f"{quoted(text)} names no bucket: write it like s3://bucket/folder")
    if re.search(r"[#?]", text):
        raise ValueError("engines cut a location short at # or ?: choose a folder whose name has neither")
    location = anchor_location(root, text.strip())
    return location if is_store_root(location) else location.rstrip("/")


def _waiver(text: str) -> str:
    if text == "no-concurrent-writers":
        raise ValueError(
            "`no-concurrent-writers` has been removed, because Hive compaction is now safe beside writers. Delete it "
            "from `allow`, or delete the line if it allows nothing else"
        )
    return _waivable(text)
