"""Reads times that are stored in string or integer columns, and compares them with a cutoff."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from reconciler.core.layout import TIMESTAMPS
from reconciler.core.types import Primitive

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_UNITS = {"epoch_seconds": 1, "epoch_millis": 10**3, "epoch_micros": 10**6, "epoch_nanos": 10**9}
"""How many of each make a second."""
TIME_TYPES = TIMESTAMPS | {"date", "timestamp_ntz"}

_STRINGS = {"string", "varchar", "char"}
_DIGITS_HELD = {"smallint": 4, "int": 9, "long": 18, "bigint": 18}
_FIELDS = ("yyyy", "MM", "dd", "HH", "mm", "ss")
_PERIODS = {3: timedelta(days=1), 4: timedelta(hours=1), 5: timedelta(minutes=1), 6: timedelta(seconds=1)}
_TOKEN = re.compile(r"'([^']*)'|(([A-Za-z])\3*)|([^'])")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_HELP = "use yyyy, MM (month), dd, HH, mm (minute), ss, SSS and XXX, with other letters in quotes as in 'T'"


@lru_cache(maxsize=64)
def _compile(pattern: str) -> re.Pattern[str]:
    if pattern.count("'") % 2:
        raise ValueError(f"the format {pattern} has a quote that is not closed")
    parts, used = [], []
    for quoted, letters, letter, other in _TOKEN.findall(pattern):
        if letters in _FIELDS:
            parts.append(f"(?P<{letters}>[0-9]{{{len(letters)}}})")
            used.append(letters)
        elif letter == "S":
            parts.append(f"[0-9]{{{len(letters)}}}")
        elif letter == "X" and "X" not in used:
            parts.append("(?P<X>Z|[+-](?:0[0-9]|1[0-8])(?::?[0-5][0-9])?)")
            used.append("X")
        elif letters == "T" or not letters:
            parts.append(re.escape(quoted or other or letters))
        else:
            raise ValueError(f"the format {pattern} has {letters}: {_HELP}; or write one of {', '.join(EPOCH_UNITS)}")
    fields = [each for each in used if each != "X"]
    if not fields or sorted(fields) != sorted(_FIELDS[: len(fields)]):
        raise ValueError(f"the format {pattern} must hold the year and each smaller unit once, with no gap: {_HELP}")
    return re.compile("".join(parts))


def check_time_format(format: str, column: Primitive) -> None:
    """Raise `ValueError` unless a column of this type can hold times in this format."""
    if column.family in TIME_TYPES:
        raise ValueError(f"a {column} column needs no format: remove it")
    if column.family not in _STRINGS | _DIGITS_HELD.keys():
        raise ValueError(f"rows expire by a date, timestamp, string or integer column, and this one is {column}")
    if format in EPOCH_UNITS:
        digits = 8 + len(str(EPOCH_UNITS[format]))
    else:
        _compile(format)
        digits = len(format) - (format == "yyyyMMddHH")  # which fits an int until the year 2147
        if column.family in _DIGITS_HELD and not "yyyyMMddHHmmssSSS".startswith(format):
            raise ValueError(
                f"an integer cannot spell a time as {format}: write digits alone, year first, as in yyyyMMdd"
            )
    if digits > _DIGITS_HELD.get(column.family, digits):
        raise ValueError(f"a column of type {column} is too small to hold {format}")


def _period_end(text: str, pattern: str) -> datetime | None:
    match = _compile(pattern).fullmatch(text)
    if not match:
        return None
    found = match.groupdict()
    numbers = [int(found[field]) for field in _FIELDS if field in found]
    year, month, day, hour, minute, second = (*numbers, *(1, 1, 1, 0, 0, 0)[len(numbers) :])
    offset = (found.get("X") or "Z").replace(":", "")
    minutes_ahead = 0 if offset == "Z" else int(offset[:3]) * 60 + int(offset[0] + (offset[3:] or "0"))
    try:
        start = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        if len(numbers) in _PERIODS:
            end = start + _PERIODS[len(numbers)]
        elif len(numbers) == 1 or month == 12:
            end = start.replace(year=year + 1, month=1)
        else:
            end = start.replace(month=month + 1)
        return end - timedelta(minutes=minutes_ahead)
    except (ValueError, OverflowError):
        return None


def epoch_limit(format: str, cutoff: datetime) -> int:
    """Return the smallest value, in the format's unit, that is not before `cutoff`. `cutoff` is a whole second."""
    return (cutoff - EPOCH) // timedelta(seconds=1) * EPOCH_UNITS[format]


def is_before(value: str | int | None, format: str, cutoff: datetime) -> bool:
    """Whether the whole period that a value names, such as a day, is before the cutoff. False for NULL or bad text."""
    if value is None:
        return False
    if format in EPOCH_UNITS:
        return bool(_INTEGER.fullmatch(str(value))) and int(value) < epoch_limit(format, cutoff)
    end = _period_end(str(value), format)
    return end is not None and end <= cutoff


def sorts_by_time(format: str) -> bool:
    """Whether sorting values of this pattern as text also sorts them by time."""
    groups = _compile(format).groupindex
    return tuple(sorted(groups, key=groups.__getitem__)) == _FIELDS[: len(groups)]


def earliest_kept(format: str, cutoff: datetime) -> str:
    """Write the cutoff in a pattern that `sorts_by_time`. No value that sorts at or after the result has expired."""
    values = dict(zip(_FIELDS, cutoff.timetuple(), strict=False))

    def spell(token: re.Match[str]) -> str:
        letters = token[2] or ""
        if letters in values or token[3] == "S":
            return str(values.get(letters, 0)).zfill(len(letters))
        return token[1] or token[4] or letters

    return _TOKEN.sub(spell, format)
