"""Sizes, durations and counts as people read them."""

import json
from collections.abc import Iterable
from datetime import timedelta

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


def show_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024:
            return f"{size:,.1f}".removesuffix(".0") + f" {unit}"
        size /= 1024
    return f"{size:,.1f} PiB"


def show_duration(duration: timedelta) -> str:
    """The shortest exact spelling that a table file accepts."""
    seconds = int(duration.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds and seconds % length == 0:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], limit: int = 5) -> str:
    """Join the first few names for a message, as in `a, b, c and 4 more`."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def quote(text: str | None) -> str:
    return "none" if text is None else json.dumps(text, ensure_ascii=False)


def listing(items: Iterable[object]) -> str:
    return ", ".join(map(str, items)) or "none"
