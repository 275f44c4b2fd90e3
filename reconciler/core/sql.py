"""Quotes names and text for Spark SQL, so that a user's text is never run as SQL."""

import re
from collections.abc import Iterable, Mapping

from reconciler.core.names import backticks

SUBSTITUTION = "spark.sql.variable.substitute"

_SPECIAL = re.compile(r"[\\'\x00-\x1f\x7f-\x9f\u2028\u2029]|\$(?=\{)|(?<=##)\[")
# Iceberg's SQL extension treats an ALTER TABLE as its own command if it contains such words, even within quotes.
_ICEBERG_COMMAND = re.compile(
    r"(add|drop|replace|create|set|write) (?=[ `]*(partition|identifier|branch|tag|ordered|unordered|locally|distrib))",
    re.IGNORECASE,
)
_ESCAPES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}


def identifier(name: str) -> str:
    """Quote a name. `${` cannot be escaped in a name, so run the statement with `SUBSTITUTION` set to false."""
    return backticks(name)


def qualified(names: Iterable[str]) -> str:
    return ".".join(map(identifier, names))


def literal(text: str) -> str:
    """Quote a string on one line. This also escapes `${`, which Spark substitutes, and `##[`, a CI log command."""
    escaped = _SPECIAL.sub(lambda match: _ESCAPES.get(match[0], f"\\u{ord(match[0]):04x}"), text)
    return "'" + _ICEBERG_COMMAND.sub(r"\1\\u0020", escaped) + "'"


def call(catalog: str, procedure: str, table: Iterable[str], arguments: Mapping[str, str]) -> str:
    """Return the CALL of an Iceberg procedure. The values of `arguments` must already be SQL."""
    named = {"table": literal(qualified((catalog, *table))), **arguments}
    return f"CALL {identifier(catalog)}.system.{procedure}({', '.join(f'{k} => {v}' for k, v in named.items())})"
