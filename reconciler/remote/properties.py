"""Reads boolean and numeric catalog properties. An invalid value is an error, and never falls back to the default."""

import math
from collections.abc import Mapping

from reconciler.core.errors import ReconcileError

# PyIceberg's spellings.
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)


def is_on(settings: Mapping[str, str], key: str, default: bool = False) -> bool:
    if not (value := settings.get(key, "").strip().lower()):
        return default
    if value not in _BOOLEANS:
        raise ReconcileError(f"the catalog's `{key}` must be true or false, not {settings[key]!r}")
    return _BOOLEANS[value]


def number(settings: Mapping[str, str], key: str, default: float, least: float) -> float:
    try:
        value = float(settings.get(key, default))
    except ValueError:
        value = math.nan
    if not least <= value < math.inf:
        raise ReconcileError(f"the catalog's `{key}` must be a number, {least:g} or more, not {settings[key]!r}")
    return value
