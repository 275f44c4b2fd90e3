"""Turns Jinja and `${variables}` into SQL that parses, with every line kept in its place."""

import re
from collections.abc import Collection

OPAQUE = "_template"
"""A call of this stands for an expression whose value cannot be known. Its arguments are the words that it quotes."""

_TAG = re.compile(r"\{#.*?#\}|\{%-?\s*set\s+\w+\s*-?%\}.*?endset\s*-?%\}|\{%.*?%\}|\{\{(.*?)\}\}|\$\{([\w:.]+)\}", re.S)
_QUOTED = re.compile(r"""(?<!=)['"](\w+)['"]""")
_CALL = re.compile(r"[-\s]*(\w*)")
_RELATION = re.compile(r"\b(?:ref|source)\s*\(([^)]*)\)")


def expand(text: str, namespaces: Collection[str]) -> tuple[str, set[str]]:
    """The SQL, and the tables that the template hands to macros. All branches of a condition are kept."""
    handed: set[str] = set()

    def replacement(tag: re.Match[str]) -> str:
        expression = tag[1] or tag[2] or ""
        words = _QUOTED.findall(expression)
        call = _CALL.match(expression)[1]  # type: ignore[index]
        if call in ("ref", "source") and words:
            # A source's name need not be its namespace's, so it counts only if it is one.
            sql = ".".join(words[-2:] if call == "source" and words[0].lower() in namespaces else words[-1:])
        elif tag[0].startswith("{#") or call == "config":
            sql = ""
        else:
            handed.update(name.lower() for each in _RELATION.findall(tag[0]) for name in _QUOTED.findall(each)[-1:])
            sql = _opaque(text, tag, call, words) if expression else ""
        return sql + "\n" * tag[0].count("\n")

    return _TAG.sub(replacement, text), handed


def _opaque(text: str, tag: re.Match[str], call: str, words: list[str]) -> str:
    if call == "this":
        return "_this"
    if text[tag.end() : tag.end() + 1] == ".":  # a catalog or a namespace
        return OPAQUE
    return f"{OPAQUE}({', '.join(word for word in words if word.isidentifier() and call != 'var')})"
