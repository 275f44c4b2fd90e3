"""What is done to a table's files and rows over time."""

from dataclasses import dataclass
from datetime import timedelta

from reconciler.core.codes import Code
from reconciler.core.names import ColumnPath, show_path
from reconciler.core.units import MIB, show_duration, show_size
from reconciler.stored.keys import stored_keys

DEFAULT_TARGET_SIZE = 128 * MIB
TARGET_SIZE_PROPERTY = "write.target-file-size-bytes"
SNAPSHOT_AGE_PROPERTY = "history.expire.max-snapshot-age-ms"
MIN_SNAPSHOTS_PROPERTY = "history.expire.min-snapshots-to-keep"

WAIVABLE = (Code.MASS_EXPIRY, Code.OUTSIDE_PARTITIONS, Code.UNVERIFIED_NEIGHBOURS, Code.UPSERT_REPARTITION)
"""The codes that `allow` may hold."""


@stored_keys("target_size min_files rewrite_old_partitions")
@dataclass(frozen=True, slots=True)
class FilesPolicy:
    target_size: int | None = None
    """Bytes on disk. None means the table's own property, else 128 MiB."""
    min_files: int = 5
    rewrite_old_partitions: bool = False


@stored_keys("column keep format")
@dataclass(frozen=True, slots=True)
class RowRetention:
    column: ColumnPath
    keep: timedelta
    format: str | None = None
    """How a string or integer column spells time: a pattern such as `yyyyMMdd`, or `epoch_seconds`, `epoch_millis`."""


@stored_keys("files rows snapshots min_snapshots orphan_files allow owns_files")
@dataclass(frozen=True, slots=True)
class Policy:
    files: FilesPolicy | None = None
    rows: RowRetention | None = None
    snapshots: timedelta | None = None
    min_snapshots: int | None = None
    orphan_files: timedelta | None = None
    allow: tuple[str, ...] = ()
    """Sorted. Recorded with the rest, so that a waiver counts only once it is applied."""
    owns_files: bool = False
    """The file's `owns_files` lists this environment."""

    def deletes_more_than(self, other: "Policy", *, same_column: bool | None = None) -> tuple[str, ...]:
        """The keys under which this policy deletes something that `other` keeps.

        `same_column` says whether both expire rows by one column. If it is left out, the columns' names decide.
        """

        def shorter(mine: timedelta | None, theirs: timedelta | None) -> bool:
            return mine is not None and (theirs is None or mine < theirs)

        rows = self.rows is not None
        if self.rows and other.rows:
            same_column = self.rows.column == other.rows.column if same_column is None else same_column
            rows = self.rows.keep < other.rows.keep or self.rows.format != other.rows.format or not same_column
        fewer_snapshots = (self.min_snapshots or 1) < (other.min_snapshots or 1)
        found = {
            "retention.rows": rows,
            "retention.snapshots": shorter(self.snapshots, other.snapshots),
            "retention.min_snapshots": self.snapshots is not None and fewer_snapshots,
            "retention.orphan_files": shorter(self.orphan_files, other.orphan_files),
            "allow": any(code in WAIVABLE and code not in other.allow for code in self.allow),
            "owns_files": self.owns_files and not other.owns_files,
        }
        return tuple(key for key, more in found.items() if more)

    def properties(self) -> dict[str, str]:
        """The Iceberg properties through which other engines follow this policy."""
        values = {
            TARGET_SIZE_PROPERTY: self.files.target_size if self.files else None,
            SNAPSHOT_AGE_PROPERTY: None if self.snapshots is None else self.snapshots // timedelta(milliseconds=1),
            MIN_SNAPSHOTS_PROPERTY: self.min_snapshots,
        }
        return {key: str(value) for key, value in values.items() if value is not None}

    def settings(self) -> dict[str, str]:
        """Each setting that is on, under its key in a table file."""
        shown = {}
        if files := self.files:
            shown["files.target_size"] = show_size(files.target_size) if files.target_size else "the table's"
            if files.min_files != FilesPolicy().min_files:
                shown["files.min_files"] = str(files.min_files)
            if files.rewrite_old_partitions:
                shown["files.rewrite_old_partitions"] = "true"
        if rows := self.rows:
            spelled = f" ({rows.format})" if rows.format else ""
            shown["retention.rows"] = f"{show_duration(rows.keep)} by {show_path(rows.column)}{spelled}"
        if self.snapshots is not None:
            shown["retention.snapshots"] = show_duration(self.snapshots)
        if self.min_snapshots is not None:
            shown["retention.min_snapshots"] = str(self.min_snapshots)
        if self.orphan_files is not None:
            shown["retention.orphan_files"] = show_duration(self.orphan_files)
        if self.allow:
            shown["allow"] = ", ".join(self.allow)
        if self.owns_files:
            shown["owns_files"] = "this environment"
        return shown
