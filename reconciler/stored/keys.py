"""Lets a dataclass declare the JSON keys under which it is stored, so that its fields can be renamed freely."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")


def stored_keys(keys: str = "", /, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Declare the stored key of each field that a dataclass does not inherit. It goes above `@dataclass`.

    `keys` is a space-separated list of the keys that equal their field's name. The others are given as
    `key="field"`. For example, renaming the field `files` turns `@stored_keys("files size")` into
    `@stored_keys("size", files="file_count")`. Keys are written in the order of the fields.
    """

    def declare(cls: Any) -> Any:
        own = {key: key for key in keys.split()} | {field: key for key, field in renamed.items()}
        cls.__stored_keys__ = key_of = getattr(cls, "__stored_keys__", {}) | own
        if unmatched := key_of.keys() ^ {field.name for field in fields(cls)}:
            raise TypeError(
                f"the fields and the stored keys of {cls.__name__} differ in {', '.join(sorted(unmatched))}. Stored "
                'keys must not change: list a new field in @stored_keys, and give a renamed one as key="field"'
            )
        cls.__pydantic_config__ = ConfigDict(alias_generator=key_of.__getitem__)
        return cls

    return declare


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def to_stored(value: object) -> dict[str, Any]:
    """Convert a dataclass that has `stored_keys` to a JSON object."""
    cls: type = type(value)
    return cast(dict[str, Any], _adapter(cls).dump_python(value, mode="json", by_alias=True))


def from_stored(cls: type[T], stored: object) -> T:
    """Validate parsed JSON as a `cls`, or raise `ValueError`. A missing key gets its field's default."""
    return cast(T, _adapter(cast(type, cls)).validate_python(stored))
