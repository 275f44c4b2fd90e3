"""Steps of a plan that was made without the catalog."""

from dataclasses import dataclass

from reconciler.steps.table import DropTable
from reconciler.stored.keys import stored_keys


@stored_keys("identity measured")
@dataclass(frozen=True, kw_only=True)
class UnmeasuredDrop(DropTable):
    identity: str = ""
    measured: bool = False
    """Tells readers of the JSON plan that `files` and `size` mean nothing."""

    @property
    def detail(self) -> str:
        return "and delete all its data. This cannot be undone." if self.with_data else super().detail
