"""Steps that only a Hive table needs."""

from dataclasses import dataclass, field

from reconciler.core.step import MaintenanceStep
from reconciler.core.units import some
from reconciler.stored.keys import stored_keys


@stored_keys("swaps expiries")
@dataclass(frozen=True, kw_only=True)
class FinishCompaction(MaintenanceStep):
    """Finishes the swaps and row expiries that a stopped run left open, and deletes its drafts."""

    kind = "finish_compaction"
    topic = "finish"

    swaps: tuple[str, ...] = field(default=(), compare=False)
    """The partitions whose files are being swapped."""
    expiries: tuple[str, ...] = field(default=(), compare=False)
    """The expired partitions that are dropped, and still have files."""

    @property
    def destructive(self) -> bool:
        return bool(self.expiries)

    @property
    def detail(self) -> str:
        return "an earlier compaction or row expiry, unless it is still running"

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            *([f"closes the swap of files in {some(list(self.swaps))}"] if self.swaps else []),
            *([f"deletes the remaining files of {some(list(self.expiries))}"] if self.expiries else []),
        )
