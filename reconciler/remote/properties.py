"""Reads a catalog's properties, so that a value which means nothing is an error and not the default."""

import math
from collections.abc import Mapping

from reconciler.core.errors import ReconcileError

# PyIceberg's spellings.
_SWITCH = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)


def is_on(settings: Mapping[str, str], key: str, default: bool = False) -> bool:
    if not (value := settings.get(key, "").strip().lower()):
        return default
    if value not in _SWITCH:
        raise ReconcileError(f"the catalog's `{key}` must be true or false, not {settings[key]!r}")
    return _SWITCH[value]


def number(settings: Mapping[str, str], key: str, default: float, least: float) -> float:
    try:
        value = float(settings.get(key, default))
    except ValueError:
        value = math.nan
    if not least <= value < math.inf:
        raise ReconcileError(f"the catalog's `{key}` must be a number, {least:g} or more, not {settings[key]!r}")
    return value
