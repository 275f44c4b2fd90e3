"""Decodes INT96 timestamps, as Hive, Impala and Spark write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INT96 = pa.binary(12)
_PARTS = np.dtype([("nanoseconds", "<i8"), ("julian_day", "<i4")])
_JULIAN_EPOCH = 2_440_588
_MICROSECONDS_A_DAY = 86_400_000_000


def from_int96(array: pa.Array) -> pa.Array:
    """Microseconds since 1970, as Java Iceberg reads them. Raises `ArrowInvalid` if one does not fit in 64 bits.

    The time of day is signed, and its last three digits are cut off, since no reader of the table can see them.
    """
    filled = array.fill_null(bytes(INT96.byte_width))
    parts = np.frombuffer(filled.buffers()[1] or b"", _PARTS, len(filled), filled.offset * INT96.byte_width)
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    days = pa.array(parts["julian_day"].astype(np.int64) - _JULIAN_EPOCH, mask=nulls)
    time_of_day = pc.divide(pa.array(parts["nanoseconds"].astype(np.int64)), 1000)
    return pc.add_checked(pc.multiply_checked(days, _MICROSECONDS_A_DAY), time_of_day).view(pa.timestamp("us"))
