"""The waiver that deleting a Hive partition needs, if its folder lies outside the table's."""

from collections.abc import Sequence

from reconciler.core.findings import Block, waiver
from reconciler.core.units import some


def outside_partitions_blocks(what: str, folders: Sequence[str], allow: tuple[str, ...]) -> list[Block]:
    """`folders` are those of the partitions to be deleted that lie outside the table's."""
    if not folders or "outside-partitions" in allow:
        return []
    message = (
        f"some {what} lie outside the table's folder: {some(list(folders), 20)}. "
        f"To delete them too:{waiver('outside-partitions', allow)}"
    )
    return [Block("outside-partitions", message)]
