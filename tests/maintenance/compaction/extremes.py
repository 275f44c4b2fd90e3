"""Values at the edges of every type, and their partitions. Dates and times are the integers that Iceberg stores, and
strings are bytes, because Python's own types cannot hold them all."""

import math
import struct
import sys
from datetime import date, timedelta
from decimal import Context, Decimal

import pyarrow as pa
from pyiceberg import types as t

from tests.maintenance.compaction.foreign import DAY

NOT_UTF8 = [b"z\xfcrich", b"\x80", b"\xff" * 20, b"\xed\xa0\x80", b"0123456789abcdefg\xff"]
MOMENTS = [0, -1, -DAY - 1, -DAY // 2, 1723716000123456, -62135596800 * 10**6, 253402300799999999, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -0.0, 1.5, -2.25, math.nan, math.inf, -math.inf]
_TEXTS = ["", "null", "a/b=c", "\0", "é😀" * 12, "\uffff", "\U0010ffff" * 17, "\ud7ff" * 17, "z" * 5000]
VALUES = {
    t.BooleanType(): [True, False],
    t.IntegerType(): [0, -1, 7, 2**31 - 1, -(2**31)],
    t.LongType(): [0, -11, 2**53 + 1, 2**63 - 1, -(2**63)],
    t.FloatType(): [*_FLOATS, *struct.unpack("<3f", struct.pack("<fII", 0.1, 1, 0x7F7FFFFF))],
    t.DoubleType(): [*_FLOATS, 0.1, 5e-324, -sys.float_info.max],
    t.DecimalType(9, 2): [Decimal(text) for text in ("-0.01", "9999999.99", "-9999999.96", "0.00", "1.28")],
    t.DecimalType(20, 2): [Decimal("-123456789012345678.90"), Decimal("0.05")],
    t.DecimalType(38, 10): [Decimal(f"{'9' * 38}e-10"), Decimal(f"-{'9' * 37}6e-10"), Decimal("-129e-10")],
    t.DateType(): [-1, 0, 19782, -719162, -141428, 2932896, 2**31 - 1, -(2**31)],
    t.TimestampType(): MOMENTS,
    t.TimestamptzType(): MOMENTS,
    t.StringType(): [text.encode() for text in _TEXTS],
    t.BinaryType(): [b"", b"\x00\x01", b"\xff" * 20, b"\x01" + b"\xff" * 20],
    t.FixedType(3): [b"abc", b"\xff\x00\x00"],
    t.FixedType(12): [bytes(12), b"\xff" * 12],
    t.UUIDType(): [number.to_bytes(16) for number in (0, 1, 2**127 + 5, 2**128 - 1)],
    t.TimeType(): [0, DAY - 1],
}


def transformed(transform, type_, value):
    """A partition value as Java computes it, overflows included."""
    name = str(transform).partition("[")[0]
    if value is None or name == "void":
        return None
    if type_ == t.StringType():
        value = value.decode()
    if name == "hour":
        return _wrapped(value // (DAY // 24), 32)
    if name in ("day", "month", "year"):
        days = value if type_ == t.DateType() else value // DAY
        cycles, rest = divmod(days, 146_097)  # the calendar repeats every 400 years
        civil = date(1970, 1, 1) + timedelta(rest)
        years = 400 * cycles + civil.year - 1970
        return {"day": days, "month": 12 * years + civil.month - 1, "year": years}[name]
    if name == "truncate" and isinstance(value, int):
        return _wrapped(value - value % transform.width, 32 if type_ == t.IntegerType() else 64)
    if name == "truncate" and isinstance(value, Decimal):
        unscaled = int(value.scaleb(type_.scale, Context(prec=80)))
        return Decimal(f"{unscaled - unscaled % transform.width}e-{type_.scale}")
    return transform.transform(type_)(value)


def _wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def retyped(field, primitive, ids=True):
    """An Arrow field with each primitive type passed through `primitive`, and without field ids unless `ids`."""
    type_ = field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct([retyped(each, primitive, ids) for each in type_])
    elif pa.types.is_map(type_):
        type_ = pa.map_(retyped(type_.key_field, primitive, ids), retyped(type_.item_field, primitive, ids))
    elif type_.num_fields:
        type_ = (pa.list_ if pa.types.is_list(type_) else pa.large_list)(retyped(type_.value_field, primitive, ids))
    else:
        type_ = primitive(pa.binary(16) if type_ == pa.uuid() else type_)
    return pa.field(field.name, type_, field.nullable, field.metadata if ids else None)


def raw_type(type_):
    if pa.types.is_temporal(type_):
        return pa.int32() if type_.bit_width == 32 else pa.int64()
    return {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(type_, type_)


def from_raw(rows, schema):
    raw = pa.Table.from_pylist(rows, pa.schema([retyped(each, raw_type) for each in schema]))
    return pa.table([raw[each.name].chunk(0).view(each.type) for each in schema], schema=schema)


def to_raw(rows):
    types = {each.name: retyped(each, raw_type).type for each in rows.schema}
    return pa.table({name: rows[name].combine_chunks().view(type_) for name, type_ in types.items()}).to_pylist()
