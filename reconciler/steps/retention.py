"""Deleting old rows, old snapshots, and files that nothing reaches."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from reconciler.model.markers import MARKER_LIFETIME
from reconciler.model.names import ColumnPath, show_path
from reconciler.model.units import count, show_duration, show_size, some
from reconciler.steps.base import MaintenanceStep
from reconciler.stored.keys import stored_keys


def show_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC".replace(" 00:00", "")


def show_share(part: int, whole: int) -> str:
    """Never rounded to all or nothing."""
    percent = 100 * part / whole if whole else 0
    if 0 < percent < 0.1 or 99.9 < percent < 100:
        return "under 0.1%" if percent < 1 else "over 99.9%"
    return f"{percent:.1f}".removesuffix(".0") + "%"


@stored_keys("keep cutoff files size")
@dataclass(frozen=True, kw_only=True)
class RetentionStep(MaintenanceStep):
    sign = "-"

    keep: timedelta
    cutoff: datetime
    """In UTC. It stays as reviewed, however much later the plan is applied."""
    files: int = field(default=0, compare=False)
    size: int = field(default=0, compare=False)
    """Of the files that go whole."""

    @property
    def destructive(self) -> bool:
        return True

    @property
    def amount(self) -> str:
        return f"{count(self.files, 'file')}, {show_size(self.size)}"


@stored_keys("column format rows total_rows rewritten_files rewritten_size erased")
@dataclass(frozen=True, kw_only=True)
class ExpireRows(RetentionStep):
    kind = "expire_rows"
    topic = "rows"

    column: ColumnPath
    format: str | None = None
    rows: int = field(default=0, compare=False)
    total_rows: int = field(default=0, compare=False)
    """0 where rows are not counted."""
    rewritten_files: int = field(default=0, compare=False)
    rewritten_size: int = field(default=0, compare=False)
    erased: str = field(default="", compare=False)
    """When the bytes will really be gone."""

    @property
    def scope(self) -> str:
        return f"{show_path(self.column)} before {show_time(self.cutoff)}"

    @property
    def detail(self) -> str:
        amount = self.amount
        if self.total_rows:
            amount = f"{count(self.rows, 'row')}, {show_share(self.rows, self.total_rows)} of the table"
        return f"{self.scope}: {amount}  (keep {show_duration(self.keep)})"

    @property
    def notes(self) -> tuple[str, ...]:
        work = []
        if self.files and self.total_rows:
            work.append(f"drops {count(self.files, 'whole file')} ({show_size(self.size)})")
        if self.rewritten_files:
            work.append(f"rewrites {count(self.rewritten_files, 'file')} ({show_size(self.rewritten_size)})")
        return tuple(filter(None, (" and ".join(work), self.erased)))


@stored_keys(
    "min_snapshots snapshots total_snapshots refs specs releases_specs copies_checkpoint repeated retired held_for "
    "own_ages borrowed"
)
@dataclass(frozen=True, kw_only=True)
class ExpireSnapshots(RetentionStep):
    kind = "expire_snapshots"
    topic = "snapshots"

    min_snapshots: int | None = None
    snapshots: int = field(default=0, compare=False)
    total_snapshots: int = field(default=0, compare=False)
    refs: tuple[str, ...] = field(default=(), compare=False)
    """Branches and tags that have outlived their own maximum age."""
    specs: tuple[str, ...] = field(default=(), compare=False)
    """Partition specs that go with the snapshots."""
    releases_specs: bool = field(default=False, compare=False)
    """The current snapshot may name an earlier spec only to record that its last files were removed."""
    copies_checkpoint: bool = field(default=False, compare=False)
    """Whether empty snapshots first repeat the commit markers of streams, which would otherwise expire."""
    repeated: tuple[str, ...] = field(default=(), compare=False)
    """Those streams, each with the day until which its marker is kept."""
    retired: tuple[str, ...] = field(default=(), compare=False)
    """Streams whose marker goes, because their last commit is too long ago."""
    held_for: tuple[str, ...] = field(default=(), compare=False)
    """Audit branches and staged snapshots whose history stays, so that they can still be published."""
    own_ages: tuple[str, ...] = field(default=(), compare=False)
    """Branches that go by a maximum snapshot age of their own, each with that age."""
    borrowed: int = field(default=0, compare=False)

    @property
    def destructive(self) -> bool:
        return bool(self.snapshots or self.refs) or not self.releases_specs

    @property
    def detail(self) -> str:
        scope = f"replaced before {show_time(self.cutoff)}"
        amount = f"{self.snapshots:,} of {self.total_snapshots:,}, freeing {self.amount}"
        return f"{scope}: {amount if self.snapshots else 'none yet'}  (keep {show_duration(self.keep)})"

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.own_ages:
            notes.append(f"a branch's own max-snapshot-age-ms comes first: {some(list(self.own_ages))}")
        if self.refs:
            notes.append(f"removes {some(list(self.refs))}, past the maximum age set for branches and tags")
        if self.specs:
            notes.append(f"removes partition specs that nothing uses: {'; '.join(self.specs)}")
        if self.releases_specs:
            notes.append("adds an empty snapshot if an old partition spec has lost its last file, to let the spec go")
        if self.copies_checkpoint:
            streams = f": {some(list(self.repeated))}" if self.repeated else ""
            notes.append(
                f"repeats each stream's last commit marker in an empty snapshot, for its next restart{streams}"
            )
        if self.retired:
            notes.append(
                f"drops the commit marker of each stream that has not written for {show_duration(MARKER_LIFETIME)}, "
                f"so a restart could commit its last batch twice: {some(list(self.retired))}"
            )
        if self.held_for:
            notes.append(f"keeps the snapshots that are needed to publish {some(list(self.held_for))}")
        if self.borrowed:
            notes.append(f"leaves {count(self.borrowed, 'file')} outside the table's folders")
        return tuple(notes)


@stored_keys("location examples")
@dataclass(frozen=True, kw_only=True)
class RemoveOrphans(RetentionStep):
    kind = "remove_orphans"
    topic = "orphans"

    location: str = field(default="", compare=False)
    examples: tuple[str, ...] = field(default=(), compare=False)
    """A few of the files, relative to the table's location."""

    @property
    def detail(self) -> str:
        amount = self.amount if self.files else "the metadata files that the steps above push out of the log"
        return f"written before {show_time(self.cutoff)}: {amount}  (keep {show_duration(self.keep)})"

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"such as {', '.join(self.examples)}",) if self.examples else ()
