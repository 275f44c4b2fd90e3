"""The keys that a table can inherit, and how each layer of defaults overrides the one above."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from reconciler.declare import keys
from reconciler.declare.nodes import Entries, Node
from reconciler.declare.problems import quoted
from reconciler.declare.properties import is_icebergs, refusal
from reconciler.declare.reader import Reader, choice
from reconciler.declare.units import parse_count, parse_duration, parse_size, parse_switch
from reconciler.model.policy import (
    MIN_SNAPSHOTS_PROPERTY,
    SNAPSHOT_AGE_PROPERTY,
    TARGET_SIZE_PROPERTY,
    FilesPolicy,
    Policy,
    RowRetention,
)
from reconciler.model.table import Format

_PROPERTY = "properties."
_ICEBERG_ONLY = (
    "files.rewrite_old_partitions",
    "retention.snapshots",
    "retention.min_snapshots",
    "retention.orphan_files",
)
_SETS_PROPERTY = {
    "files.target_size": TARGET_SIZE_PROPERTY,
    "retention.snapshots": SNAPSHOT_AGE_PROPERTY,
    "retention.min_snapshots": MIN_SNAPSHOTS_PROPERTY,
}


def _orphan_age(text: str) -> timedelta:
    if (age := parse_duration(text)) < timedelta(days=1):
        raise ValueError("orphan_files must be at least 1d: younger files may belong to a write that is still running")
    return age


_PARSERS: dict[str, Callable[[str], object]] = {
    "files.target_size": parse_size,
    "files.min_files": partial(parse_count, least=2),
    "files.rewrite_old_partitions": parse_switch,
    "retention.snapshots": parse_duration,
    "retention.min_snapshots": parse_count,
    "retention.orphan_files": _orphan_age,
}
_extra_columns = choice("value of extra_columns", "block", "keep")


class Setting(NamedTuple):
    value: Any
    node: Node


@dataclass(frozen=True, slots=True)
class Settings:
    by_key: dict[str, Setting] = field(default_factory=dict)
    """Under dotted keys, such as `retention.snapshots`. `files` itself is there while compaction is on."""
    environment: str = ""
    """The environment that a folder's defaults were resolved for, which is one of `environments`."""
    environments: Collection[str] = ()

    def get(self, key: str, default: Any = None) -> Any:
        return self.by_key[key].value if key in self.by_key else default

    def for_format(self, format_: Format) -> "Settings":
        if format_ == "iceberg":
            return self
        return Settings(
            {
                key: setting
                for key, setting in self.by_key.items()
                if key not in _ICEBERG_ONLY and not is_icebergs(key.removeprefix(_PROPERTY))
            }
        )

    def properties(self) -> dict[str, str]:
        return {key.removeprefix(_PROPERTY): s.value for key, s in self.by_key.items() if key.startswith(_PROPERTY)}

    def policy(self, rows: RowRetention | None = None, allow: tuple[str, ...] = ()) -> Policy:
        files = FilesPolicy(
            self.get("files.target_size"),
            self.get("files.min_files", FilesPolicy().min_files),
            self.get("files.rewrite_old_partitions", False),
        )
        return Policy(
            files if "files" in self.by_key else None,
            rows,
            self.get("retention.snapshots"),
            self.get("retention.min_snapshots"),
            self.get("retention.orphan_files"),
            allow,
        )

    def inherited(self, file: str) -> dict[str, str]:
        return {key: setting.node.file for key, setting in self.by_key.items() if setting.node.file != file}


def overlay(reader: Reader, inherited: Settings, entries: Entries, format_: Format = "iceberg") -> Settings:
    """`inherited`, overridden by what `entries` says. `retention.rows` is left as its node."""
    merged = dict(inherited.for_format(format_).by_key)
    if value := reader.optional(entries, "extra_columns", _extra_columns):
        merged["extra_columns"] = Setting(value, entries["extra_columns"])
    for section in ("properties", "files", "retention"):
        if (node := entries.get(section)) is None or node.is_null:
            continue
        if (switch := _switch(reader, node)) is False:
            merged = {key: setting for key, setting in merged.items() if key.partition(".")[0] != section}
        elif section == "properties":
            _overlay_properties(reader, merged, node, format_, inherited)
        else:
            if section == "files":
                merged["files"] = Setting(True, node)
            if not (switch and section == "files"):
                _overlay_policy(reader, merged, section, node, format_)
    if format_ == "iceberg":
        _check_set_once(reader, merged)
    return Settings(merged)


def _switch(reader: Reader, node: Node) -> bool | None:
    try:
        return parse_switch(reader.fill(node.value)) if isinstance(node.value, str) else None
    except ValueError:
        return None


def _overlay_policy(reader: Reader, merged: dict[str, Setting], section: str, node: Node, format_: Format) -> None:
    if isinstance(node.value, str) and reader.text(node) is None:
        return
    for name, child in reader.mapping(node, section, keys.FILES if section == "files" else keys.RETENTION).items():
        key = f"{section}.{name}"
        if _switch(reader, child) is False:
            merged.pop(key, None)
        elif child.is_null:
            reader.refuse(child, f"`{name}` needs a value, or `off` to cancel an inherited one", at_key=True)
        elif format_ == "hive" and key in _ICEBERG_ONLY:
            reader.refuse(child, f"{key} is for Iceberg tables: remove it from this Hive table", at_key=True)
        elif key == "retention.rows":
            merged[key] = Setting(child, child)
        elif (value := reader.parse(child, _PARSERS[key])) is not None:
            merged[key] = Setting(value, child)


def _overlay_properties(
    reader: Reader, merged: dict[str, Setting], node: Node, format_: Format, inherited: Settings
) -> None:
    seen = set()
    for written, child in reader.mapping(node, "properties").items():
        if (key := reader.text(Node(written, child.key))) is None:
            continue
        if key in seen:
            reader.refuse(child, f"the property {quoted(key)} is repeated", at_key=True)
        seen.add(key)
        if child.plain and child.value in ("", "~"):
            merged.pop(_PROPERTY + key, None)
            if child.value == "" and _PROPERTY + key not in inherited.by_key:
                advice = 'write `key: value`, "" for an empty value, and quotes around a value with commas inside { }'
                reader.refuse(child, f"this property has no value: {advice}", at_key=True)
        elif isinstance(child.value, dict):
            reader.refuse(child, f"the value of {quoted(key)} must be text: write a dotted key in full, or add quotes")
        elif (value := reader.text(child)) is not None:
            if reason := refusal(key, value, format_):
                reader.refuse(child, reason, at_key=True)
            else:
                merged[_PROPERTY + key] = Setting(value, child)


def _check_set_once(reader: Reader, merged: dict[str, Setting]) -> None:
    for key, name in _SETS_PROPERTY.items():
        if key in merged and (twin := merged.get(_PROPERTY + name)):
            other = merged[key].node
            message = f"{key} ({other.file}:{other.line}) also sets {name}: keep one of them"
            reader.refuse(twin.node, message, at_key=True)
