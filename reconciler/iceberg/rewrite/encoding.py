"""The Parquet writer's options, from the table's properties."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import types
from pyiceberg.types import NestedField

from reconciler.core.errors import ReconcileError
from reconciler.core.units import MIB
from reconciler.iceberg.rewrite import columns

Number = TypeVar("Number", int, float)

_PREFIX = "write.parquet."
_CODECS = {"uncompressed": "none", "lz4_raw": "lz4"} | {
    name: name for name in ("none", "zstd", "gzip", "brotli", "snappy", "lz4")
}


@dataclass(frozen=True, slots=True)
class Leaf:
    """A column of a Parquet file."""

    path: tuple[NestedField, ...]
    stored_name: str
    repeated: bool

    @property
    def field(self) -> NestedField:
        return self.path[-1]

    @property
    def names(self) -> tuple[str, str]:
        """The column's names in table properties: in full, and without `element` or `value` before a struct field."""
        skipped = {
            at + 1
            for at, field in enumerate(self.path[:-2])
            if not field.field_type.is_struct
            and self.path[at + 1].name != "key"
            and self.path[at + 1].field_type.is_struct
        }
        names = [field.name for field in self.path]
        return ".".join(names), ".".join(name for at, name in enumerate(names) if at not in skipped)

    def setting(self, properties: Mapping[str, str], prefix: str) -> str | None:
        """The key of this column's property, if the table has it."""
        return next((prefix + name for name in self.names if prefix + name in properties), None)


def leaves(
    fields: Sequence[NestedField], above: tuple[NestedField, ...] = (), prefix: str = "", repeated: bool = False
) -> Iterator[Leaf]:
    """Yield the leaf columns of `fields`, in the order in which a Parquet file stores them."""
    for field in fields:
        path, name, type_ = (*above, field), prefix + field.name, field.field_type
        if isinstance(type_, types.StructType):
            yield from leaves(type_.fields, path, f"{name}.", repeated)
        elif isinstance(type_, types.ListType):
            yield from leaves([type_.element_field], path, f"{name}.list.", True)
        elif isinstance(type_, types.MapType):
            yield from leaves([type_.key_field, type_.value_field], path, f"{name}.key_value.", True)
        else:
            yield Leaf(path, name, repeated)


def number(properties: Mapping[str, str], key: str | None, default: Number, least: float = 1) -> Number:
    """Read a numeric table property. Raise if it is not a number, or is below `least`."""
    if key is None or key not in properties:
        return default
    try:
        value = type(default)(properties[key])
    except ValueError:
        value = None
    if value is None or not value >= least:
        raise ReconcileError(f"the table property {key} is {properties[key]!r}: set it to a number such as {default}")
    return value


def row_group_size(properties: Mapping[str, str]) -> int:
    return number(properties, _PREFIX + "row-group-size-bytes", 128 * MIB)


def writer_options(
    properties: Mapping[str, str], all_leaves: Sequence[Leaf], sample: pa.Table, rows: int, not_utf8: Set[int]
) -> dict[str, Any]:
    """Return the arguments for `ParquetWriter`. `rows` is the most rows that a row group will hold."""

    def is_on(leaf: Leaf, setting: str, default: bool) -> bool:
        key = leaf.setting(properties, f"{_PREFIX}{setting}.column.")
        return properties[key].lower() == "true" if key else default

    stated = properties.get(_PREFIX + "compression-codec", "zstd")
    if not (codec := _CODECS.get(stated.strip().lower())):
        raise ReconcileError(
            f"cannot write the codec {stated!r}: set {_PREFIX}compression-codec to zstd, gzip or snappy"
        )
    has_level = codec in ("zstd", "gzip", "brotli") and _PREFIX + "compression-level" in properties
    dictionaries = properties.get("parquet.enable.dictionary", "true").lower() == "true"
    return {
        "compression": codec,
        "compression_level": number(properties, _PREFIX + "compression-level", 3, -math.inf) if has_level else None,
        "data_page_version": "1.0",  # Spark's vectorised reader knows no other
        "data_page_size": number(properties, _PREFIX + "page-size-bytes", MIB),
        "max_rows_per_page": number(properties, _PREFIX + "page-row-limit", 20_000),
        "dictionary_pagesize_limit": number(properties, _PREFIX + "dict-size-bytes", 2 * MIB),
        "use_dictionary": [leaf.stored_name for leaf in all_leaves if dictionaries and _suits_dictionary(leaf, sample)],
        # Java compares uuids as signed numbers and Parquet as bytes, so their bounds would hide rows.
        "write_statistics": [
            leaf.stored_name
            for leaf in all_leaves
            if is_on(leaf, "stats-enabled", True)
            and leaf.field.field_type != types.UUIDType()
            and leaf.field.field_id not in not_utf8
        ],
        "bloom_filter_options": {
            leaf.stored_name: _bloom_filter(properties, leaf, rows)
            for leaf in all_leaves
            if is_on(leaf, "bloom-filter-enabled", False) and leaf.field.field_type != types.BooleanType()
        }
        or None,
        "store_decimal_as_integer": True,
        "store_schema": False,
        "write_page_checksum": True,
    }


def _suits_dictionary(leaf: Leaf, sample: pa.Table) -> bool:
    """Whether a dictionary is worthwhile. Left to itself, Arrow fills one in every row group before giving up."""
    type_ = leaf.field.field_type
    if isinstance(type_, types.UUIDType | types.FixedType) or getattr(type_, "precision", 0) > 18:
        return False  # Spark fails on dictionaries of fixed-length values
    if leaf.repeated:
        return True
    column = columns.leaf(sample, leaf.path)
    return bool(pc.count_distinct(column).as_py() <= 0.9 * (len(column) - column.null_count))


def _bloom_filter(properties: Mapping[str, str], leaf: Leaf, rows: int) -> dict[str, float]:
    fpp = number(properties, leaf.setting(properties, _PREFIX + "bloom-filter-fpp.column."), 0.01, 1e-12)
    ndv = number(properties, leaf.setting(properties, _PREFIX + "bloom-filter-ndv.column."), max(rows, 1))
    bits_a_value = -8 / math.log(1 - min(fpp, 0.99) ** (1 / 8))
    most = int(8 * number(properties, _PREFIX + "bloom-filter-max-bytes", MIB) / bits_a_value)
    return {"ndv": max(1, min(ndv, most)), "fpp": fpp}
