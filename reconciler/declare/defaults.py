"""What each folder of tables inherits, in one environment."""

from collections.abc import Collection, Mapping
from posixpath import dirname

from reconciler.declare.nodes import Entries, Node
from reconciler.declare.problems import quoted, suggestion
from reconciler.declare.reader import Reader, items
from reconciler.declare.settings import Settings, overlay


class Defaults:
    def __init__(self, reader: Reader, layers: Mapping[str, Entries], environment: str, known: Collection[str]) -> None:
        """`layers` is by folder, with "" for the defaults of reconcile.yaml."""
        self._reader = reader
        self._layers = layers
        self._environment = environment
        self._known = known
        self._settings: dict[str, Settings] = {}

    def covers(self, folder: str, entries: Entries) -> bool:
        """Whether something in `folder` that says `entries` belongs to this environment."""
        if (node := self._nearest("environments", folder, entries)) is None:
            return True
        if not items(node):
            self._reader.refuse(node, "name at least one environment, or remove `environments` to mean all")
        return self._lists_this_environment(node)

    def owns_files(self, folder: str, entries: Entries) -> bool:
        return self._lists_this_environment(self._nearest("owns_files", folder, entries))

    def _nearest(self, key: str, folder: str, entries: Entries) -> Node | None:
        node = entries.get(key)
        while node is None or node.is_null:
            node = self._layers.get(folder, {}).get(key)
            if not folder and (node is None or node.is_null):
                return None
            folder = dirname(folder)
        return node

    def _lists_this_environment(self, node: Node | None) -> bool:
        return self._environment in [self._reader.parse(item, self._name) for item in items(node)]

    def _name(self, text: str) -> str:
        if text not in self._known:
            raise ValueError(f"unknown environment {quoted(text)}: {suggestion(text, self._known)}")
        return text

    def settings(self, folder: str) -> Settings:
        """Read on demand, as a folder that is for another environment may use variables that this one lacks."""
        if folder not in self._settings:
            above = self.settings(dirname(folder)) if folder else Settings()
            found = overlay(self._reader, above, self._layers.get(folder, {}))
            if rows := found.by_key.pop("retention.rows", None):
                message = "retention.rows deletes data, so it is never inherited: declare it on each table"
                self._reader.refuse(rows.node, message, at_key=True)
            self._settings[folder] = Settings(found.by_key, self._environment, self._known)
        return self._settings[folder]
