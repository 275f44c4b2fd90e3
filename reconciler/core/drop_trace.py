"""What a drop or a rename leaves in its namespace's properties. This is a stored format: see docs/stored-formats.md."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile

from reconciler.core.errors import ReconcileError
from reconciler.core.formats import TRAITS, FormatName
from reconciler.core.names import TableName
from reconciler.core.properties import in_parts
from reconciler.core.record import PREFIX, compact_json
from reconciler.stored.properties import StoredDropIntent

Edit = tuple[dict[str, str], set[str]]
"""The namespace properties to set, and those to remove."""

_VERSION = 1
_MAX_NAME_LENGTH = 128  # a Hive Metastore's keys hold 180 characters


@dataclass(frozen=True, slots=True)
class Intent:
    """Recorded before the entry is dropped, so that the next apply can finish a drop that was killed."""

    identity: str
    with_data: bool
    location: str
    metadata_location: str | None = None


@dataclass(frozen=True, slots=True)
class DropTrace:
    unfinished: Intent | None = None
    dropped: str | None = None
    """The identity of a table that was dropped under this name. It keeps an old drop entry from acting twice."""
    renamed_to: TableName | None = None
    """The name that an apply has given to the table that had this one."""


def _key(state: str, table: str) -> str:
    return f"{PREFIX}{state}.{table if len(table) <= _MAX_NAME_LENGTH else hashlib.sha256(table.encode()).hexdigest()}"


def intent_key(table: str) -> str:
    return _key("dropping", table)


def dropped_key(table: str) -> str:
    return _key("dropped", table)


def _folder_keys(properties: Mapping[str, str], table: str) -> list[str]:
    return list(takewhile(properties.__contains__, (f"{intent_key(table)}.{part}" for part in count())))


def _intent_keys(properties: Mapping[str, str], table: str) -> set[str]:
    return {intent_key(table), *_folder_keys(properties, table)}


def begin(properties: Mapping[str, str], table: str, intent: Intent, folders: tuple[str, ...] = ()) -> Edit:
    """Before the entry is dropped. `folders` are for a table whose entry alone says where its files are."""
    stored = StoredDropIntent(
        version=_VERSION,
        identity=intent.identity,
        with_data=intent.with_data,
        location=intent.location,
        metadata_location=intent.metadata_location,
    )
    updates = {intent_key(table): compact_json(stored.model_dump())}
    if folders and folders != (intent.location,):
        updates |= {f"{intent_key(table)}.{n}": part for n, part in enumerate(in_parts(compact_json(folders)))}
    return updates, _intent_keys(properties, table) - updates.keys()


def finish(properties: Mapping[str, str], table: str, identity: str) -> Edit:
    return {dropped_key(table): identity}, _intent_keys(properties, table)


def renaming(table: str, new: TableName) -> dict[str, str]:
    """The property to set before a rename, so that a revert of the file is not taken for a new table."""
    return {_key("renamed", table): compact_json(new)}


def forget(properties: Mapping[str, str], table: str) -> set[str]:
    """The keys to remove once the name is declared again: a later drop may act, and the earlier one never again."""
    return properties.keys() & {dropped_key(table), _key("renamed", table), *_intent_keys(properties, table)}


def read_folders(properties: Mapping[str, str], table: str, intent: Intent) -> tuple[str, ...]:
    listed = "".join(properties[key] for key in _folder_keys(properties, table))
    return tuple(json.loads(listed)) if listed else (intent.location,)


def read_trace(properties: Mapping[str, str], table: str, format_: FormatName) -> DropTrace:
    """Both formats may share a namespace, and neither can finish the other's drop."""
    intent = None
    if text := properties.get(intent_key(table)):
        parsed = json.loads(text)
        if parsed["version"] > _VERSION:
            raise ReconcileError("a newer release of reconcile began to drop this table: upgrade reconcile")
        stored = StoredDropIntent.model_validate(parsed)
        if TRAITS[format_].lists_its_files == bool(stored.metadata_location):
            intent = Intent(stored.identity, stored.with_data, stored.location, stored.metadata_location)
    renamed = properties.get(_key("renamed", table))
    return DropTrace(
        intent, properties.get(dropped_key(table)) or None, tuple(json.loads(renamed)) if renamed else None
    )
