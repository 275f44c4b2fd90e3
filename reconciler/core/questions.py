"""The questions that definitions and drops ask. Each maintenance rule keeps its own beside it."""

from dataclasses import dataclass

from reconciler.core.drop_trace import DropTrace
from reconciler.core.facts import Question
from reconciler.core.files import Inventory


@dataclass(frozen=True)
class LiveFiles(Question[Inventory]):
    """The files of the current snapshot."""


@dataclass(frozen=True)
class BytesBySpec(Question[dict[int, int]]):
    """The current snapshot's bytes under each partition spec."""


@dataclass(frozen=True)
class SpecsInUse(Question[frozenset[int]]):
    """The specs that any kept snapshot has a manifest of."""


@dataclass(frozen=True)
class EqualityDeleteKeys(Question[frozenset[int]]):
    """The ids of the columns that the live equality deletes of any branch match on."""


@dataclass(frozen=True)
class FilesWithout(Question[int]):
    """How many live data files are not known to hold any of these columns."""

    column_ids: frozenset[int]


@dataclass(frozen=True)
class PastNames(Question[dict[tuple[int, str], frozenset[int]]]):
    """For (parent id, name), with 0 for the top level, the fields that any schema or the name mapping so names."""


@dataclass(frozen=True, slots=True)
class Limits:
    max_format_version: int = 3
    max_comment_length: int | None = None
    """Of a top-level column's comment."""
    max_property_length: int | None = None


@dataclass(frozen=True)
class CatalogLimits(Question[Limits]):
    """What this catalog can commit."""


@dataclass(frozen=True)
class HoldsFiles(Question[bool]):
    folder: str


@dataclass(frozen=True)
class TakenFolder(Question[str | None]):
    """The folder that the catalog would usually give a new table of this name, if it holds Iceberg metadata."""


@dataclass(frozen=True)
class RealFolders(Question[tuple[str, ...]]):
    """The folders, with local paths made absolute and their links followed."""

    folders: tuple[str, ...]


@dataclass(frozen=True)
class EarlierDrop(Question[DropTrace]):
    """What the catalog remembers of dropping a table under this name."""


@dataclass(frozen=True, slots=True)
class DropScope:
    """What dropping a table with its data would delete."""

    folders: tuple[str, ...] = ()
    files: int = 0
    size: int = 0
    borrowed: int = 0
    """Files that the table reaches outside its folders. They stay."""
    strays: int = 0
    """Files in its folders that it cannot prove to be its own. They stay."""
    outside_partitions: tuple[str, ...] = ()
    """Hive: partitions' folders that lie outside the table's. They are among `folders` too."""
    by_server: bool = False
    out_of_reach: bool = False
    """No credentials open the folders any more, so nothing was counted."""


@dataclass(frozen=True)
class TableDropScope(Question[DropScope]):
    """Of the live table or, if there is none, of the unfinished drop."""
