"""The settings of each maintenance task. A new task needs a `TaskSettings` model, and a line in `TASKS`."""

from datetime import timedelta
from functools import partial
from typing import Any

from reconciler.core.names import full_path, show_path
from reconciler.core.policy import (
    MIN_SNAPSHOTS_PROPERTY,
    SNAPSHOT_AGE_PROPERTY,
    TARGET_SIZE_PROPERTY,
    FilesPolicy,
    Policy,
    RowRetention,
)
from reconciler.core.time_format import TIME_TYPES, check_time_format
from reconciler.core.types import Primitive
from reconciler.core.units import show_duration
from reconciler.parsing.expressions import parse_path
from reconciler.parsing.references import ColumnReferences
from reconciler.parsing.sections import ICEBERG_ONLY, Section, needed, nested, optional
from reconciler.parsing.task_settings import FILES, RETENTION, NeverInherited, SetsProperty, TaskSettings
from reconciler.parsing.units import parse_count, parse_duration, parse_size, parse_switch, write_size
from reconciler.parsing.writing import Document


class FileCompactionSettings(TaskSettings):
    group = FILES

    target_size: int | None = optional(
        "The size of a data file on disk, such as 128MB.", parse_size, SetsProperty(TARGET_SIZE_PROPERTY)
    )
    min_files: int = optional(
        "How many small files get a partition rewritten. 5 if left out.",
        partial(parse_count, least=2),
        default=FilesPolicy().min_files,
    )
    rewrite_old_partitions: bool = optional(
        "Whether files of earlier partitionings move into the current one.", parse_switch, ICEBERG_ONLY, default=False
    )

    def to_policy(self, columns: ColumnReferences | None) -> dict[str, Any]:
        return {"files": FilesPolicy(self.target_size, self.min_files, self.rewrite_old_partitions)}

    @classmethod
    def from_policy(cls, policy: Policy) -> Document:
        files = policy.files or FilesPolicy()
        return {
            "target_size": write_size(files.target_size) if files.target_size else None,
            "min_files": None if files.min_files == FilesPolicy().min_files else files.min_files,
            "rewrite_old_partitions": files.rewrite_old_partitions or None,
        }


class SnapshotExpirySettings(TaskSettings):
    group = RETENTION

    snapshots: timedelta | None = optional(
        "How long snapshots are kept, such as 7d.", parse_duration, ICEBERG_ONLY, SetsProperty(SNAPSHOT_AGE_PROPERTY)
    )
    min_snapshots: int | None = optional(
        "How many snapshots are kept at any age.", parse_count, ICEBERG_ONLY, SetsProperty(MIN_SNAPSHOTS_PROPERTY)
    )

    @classmethod
    def from_policy(cls, policy: Policy) -> Document:
        age = None if policy.snapshots is None else show_duration(policy.snapshots)
        return {"snapshots": age, "min_snapshots": policy.min_snapshots}


def _row_age(text: str) -> timedelta:
    if not (age := parse_duration(text)):
        raise ValueError("keeping rows for no time would delete every row: write `rows: off` to keep them all")
    return age


def _check_age_column(column: str, type_: Primitive, time_format: str | None) -> None:
    if time_format:
        check_time_format(time_format, type_)
    elif type_.family not in TIME_TYPES:
        raise ValueError(
            f"{column} is of type {type_}, so it gives no age: name a date or timestamp, or say how a string or "
            "integer holds time with `format`, such as yyyyMMdd or epoch_millis"
        )


class Rows(Section):
    called = "retention.rows"

    column: tuple[str, ...] | None = needed("The column that tells a row's age.", parse_path)
    keep: timedelta | None = needed("How long rows are kept, such as 400d.", _row_age)
    format: str | None = optional("How a string or integer holds time, such as yyyyMMdd, epoch_seconds, epoch_millis.")


class RowExpirySettings(TaskSettings):
    group = RETENTION

    rows: Rows | None = nested("Deletes rows once they are old.", Rows, NeverInherited(because="deletes data"))

    def to_policy(self, columns: ColumnReferences | None) -> dict[str, Any]:
        if not (rows := self.rows) or not (path := rows.column):
            return {}
        if columns and (found := columns.find(rows.written["column"], path)):
            path = found.path
            try:
                _check_age_column(show_path(path), found.type, rows.format)
            except ValueError as error:
                columns.reader.refuse(rows.written["format" if rows.format else "column"], str(error))
        return {"rows": RowRetention(path, rows.keep, rows.format)} if rows.keep else {}

    @classmethod
    def from_policy(cls, policy: Policy) -> Document:
        if not (rows := policy.rows):
            return {}
        time_format = {"format": rows.format} if rows.format else {}
        return {"rows": {"column": full_path(rows.column), "keep": show_duration(rows.keep), **time_format}}


def _orphan_age(text: str) -> timedelta:
    if (age := parse_duration(text)) < timedelta(days=1):
        raise ValueError("orphan_files must be at least 1d: younger files may belong to a write that is still running")
    return age


class OrphanRemovalSettings(TaskSettings):
    group = RETENTION

    orphan_files: timedelta | None = optional(
        "Deletes files that nothing refers to once they are this old. At least 1d.", _orphan_age, ICEBERG_ONLY
    )

    @classmethod
    def from_policy(cls, policy: Policy) -> Document:
        return {} if policy.orphan_files is None else {"orphan_files": show_duration(policy.orphan_files)}


TASKS: tuple[type[TaskSettings], ...] = (
    FileCompactionSettings,
    SnapshotExpirySettings,
    RowExpirySettings,
    OrphanRemovalSettings,
)
