"""Takes values out of the tree. What is not as expected is noted, and reading goes on."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from reconciler.declare.nodes import Entries, Node
from reconciler.declare.problems import Problems, nearest, quoted, suggestion

T = TypeVar("T")

MAX_FILLED_LENGTH = 100_000
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:\s*([\w.-]+)\s*\})?")
_OTHER_TOOLS_KEYS = {
    "description": "comment",
    "doc": "comment",
    "not_null": "required",
    "primary_key": "identifier",
    "order_by": "sort_by",
    "schema": "columns",
    "fields": "columns",
    "columns": "fields",
    "name": "table",
}


def escape(text: str) -> str:
    """The spelling under which `text` is read back unchanged."""
    return text.replace("${", "$${")


class Reader:
    def __init__(self, problems: Problems, variables: Mapping[str, str] | None, unknown: Callable[[str], str]) -> None:
        """With `variables` None, references stay as written. `unknown` words the message for a name it lacks."""
        self.problems = problems
        self._variables = variables
        self._unknown = unknown

    def reporting_to(self, problems: Problems) -> "Reader":
        return Reader(problems, self._variables, self._unknown)

    def refuse(self, node: Node, message: str, *, at_key: bool = False) -> None:
        self.problems.add(node.problem(message, at_key=at_key))

    def fill(self, text: str) -> str:
        length = len(text)

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            if match[0] == "$${":
                return "${"
            if not match[1]:
                raise ValueError("write a variable as ${NAME}, or $${ for a literal ${")
            if self._variables is None:
                return match[0]
            if (value := self._variables.get(match[1])) is None:
                raise ValueError(self._unknown(match[1]))
            if (length := length + len(value)) > MAX_FILLED_LENGTH:
                raise ValueError(f"variables make this value longer than {MAX_FILLED_LENGTH:,} characters")
            return value

        return _REFERENCE.sub(replace, text)

    def text(self, node: Node) -> str | None:
        if not isinstance(value := node.value, str):
            found = "a list" if isinstance(value, list) else "a map"
            self.refuse(node, f"expected text, found {found}: put quotes around text with [, {{ or `: ` in it")
            return None
        try:
            return self.fill(value) if "${" in value else value
        except ValueError as error:
            self.refuse(node, str(error))
            return None

    def parse(self, node: Node, parser: Callable[[str], T]) -> T | None:
        if (text := self.text(node)) is None:
            return None
        try:
            return parser(text)
        except ValueError as error:
            self.refuse(node, str(error))
            return None

    def optional(self, entries: Entries, key: str, parser: Callable[[str], T]) -> T | None:
        node = entries.get(key)
        return None if node is None or node.is_null else self.parse(node, parser)

    def needed(self, owner: Node, entries: Entries, key: str, parser: Callable[[str], T]) -> T | None:
        node = entries.get(key)
        if node is not None and node.value != "":
            return self.parse(node, parser)
        if node is not None:
            self.refuse(node, f"`{key}` needs a value", at_key=True)
        elif isinstance(owner.value, dict) and not misspelled(key, owner.value):
            self.refuse(owner, f"`{key}` is missing")
        return None

    def mapping(self, node: Node | None, what: str, keys: Collection[str] | None = None) -> Entries:
        """The entries of a map, without those that `keys` lacks."""
        if node is None or node.is_null:
            return {}
        if not isinstance(entries := node.value, dict):
            holding = f" with keys such as {', '.join(list(keys)[:3])}" if keys else ""
            self.refuse(node, f"{what} must be a map{holding}: write `key: value`, with a space after the colon")
            return {}
        if keys is None or all(map(keys.__contains__, entries)):
            return entries
        for key, value in entries.items():
            if key not in keys and not key.startswith("x-"):
                self.refuse(value, _unknown_key(key, value, what, keys), at_key=True)
        return {key: value for key, value in entries.items() if key in keys}


def items(node: Node | None) -> list[Node]:
    """The items of a list. One value may stand without its brackets."""
    if node is None or node.is_null:
        return []
    return node.value if isinstance(node.value, list) else [node]


def misspelled(key: str, written: Collection[str]) -> bool:
    """Whether a missing key is there under another spelling, which has its own message."""
    return any(nearest(each, [key]) and len(each) <= len(key) + 2 for each in list(written)[:30])


def _unknown_key(key: str, value: Node, what: str, keys: Collection[str]) -> str:
    if value.plain and value.value == "":
        if ":" in key:  # what follows may be a credential
            return f"put a space after the colon in {quoted(key.partition(':')[0] + ':')}"
        if value.mark.line == value.key.line and not nearest(key, keys):
            return f"unknown key {quoted(key)} in {what}: inside {{ }}, put quotes around text that holds a comma"
    if key == "nullable" and "required" in keys:
        return "unknown key 'nullable' in a column: a column may be NULL unless it says `required: true`"
    if (ours := _OTHER_TOOLS_KEYS.get(key)) and ours in keys:
        return f"unknown key {quoted(key)} in {what}: did you mean {quoted(ours)}?"
    return f"unknown key {quoted(key)} in {what}: {suggestion(key, keys)}"


def choice(what: str, *options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in options:
            raise ValueError(f"unknown {what} {quoted(text)}: {suggestion(word, options)}")
        return word

    return parse
