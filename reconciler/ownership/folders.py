"""The waiver that deleting a Hive partition needs, if its folder lies outside the table's."""

from collections.abc import Sequence

from reconciler.core.codes import Code
from reconciler.core.findings import Block, waiver
from reconciler.core.units import some


def outside_partitions_blocks(what: str, folders: Sequence[str], allow: tuple[str, ...]) -> list[Block]:
    """Block deleting the partitions in `folders`, which lie outside the table's folder, unless that is waived."""
    if not folders or Code.OUTSIDE_PARTITIONS in allow:
        return []
    message = (
        f"some {what} lie outside the table's folder: {some(list(folders), 20)}. "
        f"To delete them too:{waiver(Code.OUTSIDE_PARTITIONS, allow)}"
    )
    return [Block(Code.OUTSIDE_PARTITIONS, message)]
