"""JSON Schemas of the files, for completion and hints in editors. `validate` has the last word."""

import json
from collections.abc import Mapping
from posixpath import relpath
from typing import Any, Literal

from reconciler.declare import keys
from reconciler.model.policy import WAIVABLE

Kind = Literal["table", "defaults", "project"]
Schema = dict[str, Any]

# An editor reads `2024`, `on` and `null` as other things than text, and we read them as typed.
_TEXT: Schema = {"type": ["string", "number", "boolean", "null"]}
_TEXTS: Schema = {"type": ["array", *_TEXT["type"]], "items": _TEXT}
_TEXT_MAP: Schema = {"type": ["object", "null"], "additionalProperties": _TEXT}
_SETTINGS: Schema = {"type": ["object", "null"]}
_TYPES = ["string", "long", "int", "boolean", "double", "decimal(12,2)", "date", "timestamptz", "timestamp", "uuid"]


def schema_file(kind: Kind) -> str:
    return f"schemas/{kind}.schema.json"


def schema_line(folder: str, kind: Kind) -> str:
    """The comment by which editors find the schema of a file in `folder`."""
    return f"# yaml-language-server: $schema={relpath('/' + schema_file(kind), '/' + folder)}\n"


def schema_text(kind: Kind) -> str:
    body = {"table": _table, "defaults": _defaults, "project": _project}[kind]()
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"reconcile {kind} file"}
    return json.dumps(head | body, indent=2) + "\n"


def _object(described: Mapping[str, str], needed: tuple[str, ...] = (), /, **shapes: Schema) -> Schema:
    properties = {key: {"description": text, **shapes.get(key, _TEXT)} for key, text in described.items()}
    schema = {"type": ["object", "null"], "properties": properties, "patternProperties": {"^x-": {}}}
    return schema | {"additionalProperties": False} | ({"required": list(needed)} if needed else {})


def _one_of(*words: object) -> Schema:
    """The words in any letter case, or a variable."""
    any_case = "|".join("".join(f"[{c.lower()}{c.upper()}]" for c in str(word)) for word in words)
    return {"anyOf": [{"enum": [*words, None]}, {"type": "string", "pattern": rf"^({any_case})$|\$\{{"}]}


def _or_off(schema: Schema) -> Schema:
    return {"anyOf": [schema, _one_of("off", "on", "yes", "no", True, False)]}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": item}, item]}


def _inheritable(retention: Mapping[str, str]) -> dict[str, Schema]:
    rows = _or_off(_object(keys.ROWS, ("column", "keep")))
    return {
        "properties": _or_off(_TEXT_MAP),
        "files": _or_off(_object(keys.FILES)),
        "retention": _or_off(_object(retention, rows=rows)),
        "extra_columns": _one_of("block", "keep"),
        "environments": _TEXTS,
        "owns_files": _TEXTS,
    }


def _defaults() -> Schema:
    return _object(keys.DEFAULTS, (), **_inheritable({k: text for k, text in keys.RETENTION.items() if k != "rows"}))


def _table() -> Schema:
    switch = _one_of(True, False, "yes", "no", "on", "off")
    columns = {"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/column"}}
    column = _object(
        keys.COLUMN,
        ("name", "type"),
        type={"type": "string", "examples": [*_TYPES, "struct", "list<string>", "map<string, string>"]},
        required=switch,
        renamed_from=_TEXTS,
        fields=columns,
        start_empty={"anyOf": [_TEXT, _TEXT_MAP]},
    )
    table = _object(
        keys.TABLE,
        ("table",),
        columns=columns,
        format=_one_of("iceberg", "hive"),
        format_version=_one_of(1, 2, 3),
        dropped_columns=_one_or_more({"anyOf": [_TEXT, _object(keys.DROPPED_COLUMN, ("name",))]}),
        allow=_one_or_more(_one_of(*WAIVABLE)),
        definition=_one_of("external"),
        stored_as=_one_of(*keys.STORED_AS),
        external=switch,
        start_empty={"anyOf": [_TEXTS, {"type": "object", "additionalProperties": _TEXTS}]},
        drop=_one_of("with_data", "keep_data"),
        **dict.fromkeys(("renamed_from", "identifier", "partition_by", "sort_by"), _TEXTS),
        **_inheritable(keys.RETENTION),
    )
    kinds = [{"required": [key]} for key in ("columns", "definition", "drop")]
    return table | {"anyOf": kinds, "definitions": {"column": column}}


def _project() -> Schema:
    environment = _object(
        keys.ENVIRONMENT,
        catalog={"type": ["object", "string"]},
        variables=_TEXT_MAP,
        spark=_object(keys.SPARK, conf=_SETTINGS),
        compaction=_object(keys.COMPACTION),
    )
    environments = {"type": ["object", "null"], "additionalProperties": environment}
    return _object(keys.PROJECT, environments=environments, defaults=_defaults(), consumers=_TEXTS)
