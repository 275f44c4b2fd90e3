"""Reads `start_empty`, whose value is an identity that differs from one environment to the next."""

from collections.abc import Collection
from dataclasses import dataclass

from reconciler.declare.nodes import Entries, Node
from reconciler.declare.reader import Reader, items
from reconciler.declare.units import parse_switch


@dataclass(frozen=True, slots=True)
class StartEmpty:
    """The value is written either as the plan prints it, or as a map with such a value for each environment."""

    reader: Reader
    environment: str
    environments: Collection[str]

    def of_table(self, entries: Entries) -> tuple[str, ...]:
        return tuple(each for item in items(self._node(entries)) if (each := self.reader.parse(item, _identity)))

    def of_column(self, entries: Entries) -> int | None:
        node = self._node(entries)
        if node and isinstance(node.value, list):
            advice = "write one for each environment, like `start_empty: {prod: 17, dev: 12}`"
            self.reader.refuse(node, f"a column's start_empty holds one field id: {advice}")
            return None
        return self.reader.parse(node, _field_id) if node else None

    def _node(self, entries: Entries) -> Node | None:
        node = entries.get("start_empty")
        if node and isinstance(node.value, dict):
            node = self.reader.mapping(node, "start_empty, whose keys are environments", self.environments).get(
                self.environment
            )
        return None if node is None or node.is_null else node


def _identity(text: str) -> str:
    try:
        parse_switch(text)
    except ValueError:
        return text.strip().lower()
    raise ValueError(
        "start_empty holds the identity of the dropped table: remove it, and copy the line that plan prints"
    )


def _field_id(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(
            "start_empty holds the dropped column's field id: remove it, and copy the line that plan prints"
        )
    return int(text)
