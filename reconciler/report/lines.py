"""Lines of output for a terminal or a log, and their escaping and colours."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Tone = Literal["plain", "title", "add", "change", "remove", "warn", "quiet"]

_COLOURS = {"title": "1", "add": "32", "change": "33", "remove": "31", "warn": "36", "quiet": "2"}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RUNNER_COMMAND = re.compile(r"(^\s*:)(?=:)|(##)(?=\[)")


class Line(NamedTuple):
    text: str = ""
    tone: Tone = "plain"


def printable(text: str) -> str:
    """Escape text so that it is one line, cannot move the cursor, and is not a command to GitHub's runner."""
    text = _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _RUNNER_COMMAND.sub(lambda found: found[0] + "\\", text)


def paint(lines: Iterable[Line], *, colour: bool = False) -> str:
    return "".join(
        f"\x1b[{_COLOURS[tone]}m{printable(text)}\x1b[0m\n" if colour and tone != "plain" else f"{printable(text)}\n"
        for text, tone in lines
    )
