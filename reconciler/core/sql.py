"""Quotes names and text for Spark SQL, so that any text stays text."""

import re
from collections.abc import Iterable, Mapping

from reconciler.core.names import backticks

SUBSTITUTION = "spark.sql.variable.substitute"

_SPECIAL = re.compile(r"[\\'\x00-\x1f\x7f-\x9f\u2028\u2029]|\$(?=\{)|(?<=##)\[")
# Iceberg's extension takes an ALTER TABLE for its own if such words stand anywhere in it, even within quotes.
_ICEBERG_COMMAND = re.compile(
    r"(add|drop|replace|create|set|write) (?=[ `]*(partition|identifier|branch|tag|ordered|unordered|locally|distrib))",
    re.IGNORECASE,
)
_ESCAPES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}


def identifier(name: str) -> str:
    """A name cannot escape `${`, so a statement that may hold one runs with `SUBSTITUTION` set to false."""
    return backticks(name)


def qualified(names: Iterable[str]) -> str:
    return ".".join(map(identifier, names))


def literal(text: str) -> str:
    """On one line, and with no `${`, which Spark would substitute, nor `##[`, which a CI log would obey."""
    escaped = _SPECIAL.sub(lambda match: _ESCAPES.get(match[0], f"\\u{ord(match[0]):04x}"), text)
    return "'" + _ICEBERG_COMMAND.sub(r"\1\\u0020", escaped) + "'"


def call(catalog: str, procedure: str, table: Iterable[str], arguments: Mapping[str, str]) -> str:
    """One of Iceberg's procedures. The `arguments` are SQL already."""
    named = {"table": literal(qualified((catalog, *table))), **arguments}
    return f"CALL {identifier(catalog)}.system.{procedure}({', '.join(f'{k} => {v}' for k, v in named.items())})"
