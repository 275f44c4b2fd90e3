"""How rows are laid out: partition fields and sort order."""

from dataclasses import dataclass

from reconciler.core.names import ColumnPath, show_name, show_path
from reconciler.core.types import Primitive
from reconciler.stored.keys import stored_keys

TIMESTAMPS = frozenset({"timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns"})
_SOURCES = {
    "year": TIMESTAMPS | {"date"},
    "month": TIMESTAMPS | {"date"},
    "day": TIMESTAMPS | {"date"},
    "hour": TIMESTAMPS,
    "bucket": TIMESTAMPS | {"int", "long", "decimal", "date", "time", "string", "uuid", "fixed", "binary"},
    "truncate": frozenset({"int", "long", "decimal", "string", "binary"}),
}


@stored_keys("name width")
@dataclass(frozen=True, slots=True)
class Transform:
    name: str = "identity"
    """identity, year, month, day, hour, bucket, truncate or void."""
    width: int | None = None
    """The argument of bucket and truncate."""

    def accepts(self, source: Primitive) -> bool:
        return self.name not in _SOURCES or source.family in _SOURCES[self.name]

    def call(self, column: str) -> str:
        """Return this transform applied to a column name that is already quoted, as in `bucket(16, id)`."""
        if self.name == "identity":
            return column
        return f"{self.name}({'' if self.width is None else f'{self.width}, '}{column})"

    def show(self, source: ColumnPath) -> str:
        return self.call(show_path(source))


IDENTITY = Transform()
VOID = Transform("void")


@stored_keys("source transform name id source_id")
@dataclass(frozen=True, slots=True)
class PartitionField:
    source: ColumnPath
    """Empty for a field of a live table whose column another tool has dropped."""
    transform: Transform = IDENTITY
    name: str | None = None
    """None in a declaration with no `as`."""
    id: int = 0
    source_id: int = 0

    @property
    def expression(self) -> str:
        return self.transform.show(self.source)

    @property
    def default_name(self) -> str:
        """The name that Java Iceberg gives a field that is added with none."""
        suffix = {"identity": "", "truncate": "_trunc", "void": "_null"}.get(self.transform.name)
        width = "" if self.transform.width is None else f"_{self.transform.width}"
        return ".".join(self.source) + (f"_{self.transform.name}" if suffix is None else suffix) + width

    def __str__(self) -> str:
        named = self.name is not None and self.name != self.default_name
        return f"{self.expression} as {show_name(self.name or '')}" if named else self.expression


@stored_keys("id fields")
@dataclass(frozen=True, slots=True)
class Spec:
    """A partition spec: the table's current partitioning, or an earlier one."""

    id: int
    fields: tuple[PartitionField, ...]

    def __str__(self) -> str:
        return ", ".join(f.expression for f in self.fields if f.transform != VOID) or "unpartitioned"


@stored_keys("source transform descending nulls_first")
@dataclass(frozen=True, slots=True)
class SortField:
    source: ColumnPath
    transform: Transform = IDENTITY
    descending: bool = False
    nulls_first: bool = True
    """As in SQL, a declaration's default is first when ascending and last when descending."""

    def __str__(self) -> str:
        nulls = "" if self.nulls_first != self.descending else f" nulls {'first' if self.nulls_first else 'last'}"
        return self.transform.show(self.source) + (" desc" if self.descending else "") + nulls
