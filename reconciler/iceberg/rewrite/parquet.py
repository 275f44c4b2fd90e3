"""Opens Parquet files, including those that PyArrow would refuse or misread.

Such a file is read with an amended copy of its footer. The file itself is never changed.

- An INT96 timestamp is read as its 12 bytes, because PyArrow takes a negative time of day for a huge positive one.
- A map is read as a list of pairs, because PyArrow refuses a map whose keys are marked optional.
- The stored Arrow schema is ignored, because its dictionary types hide how much memory the rows will take.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reconciler.iceberg.rewrite import thrift
from reconciler.iceberg.rewrite.columns import Unreadable

_MAGIC = b"PAR1"
# No other Parquet type is read as seconds, so that unit tells an INT96 column in the Arrow schema.
_OPTIONS = {"pre_buffer": False, "coerce_int96_timestamp_unit": "s", "page_checksum_verification": True}

# Field ids and enum values of parquet.thrift.
_SCHEMA, _ROW_GROUPS = 2, 4
_TYPE, _TYPE_LENGTH, _REPETITION, _CONVERTED_TYPE, _LOGICAL_TYPE = 1, 2, 3, 6, 10
_COLUMNS, _COLUMN_METADATA, _SIZE_STATISTICS, _UNENCODED_BYTES = 1, 3, 16, 1
_INT96, _FIXED_LENGTH = thrift.i32(3), thrift.i32(7)
_MAP, _MAP_KEY_VALUE, _LIST = thrift.i32(1), thrift.i32(2), thrift.i32(3)
_REPEATED = thrift.i32(2)


class ParquetFile:
    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self._buffer_size = stream, 0
        self.amended = False
        self._sizes: dict[tuple[int, int], int] | None = None
        try:
            self._open(None)
        except pa.ArrowInvalid as error:
            if "Map keys" not in str(error):
                raise
            self._amend()
        else:
            if _is_misread(self.layout):
                self._amend()

    def _open(self, metadata: pq.FileMetaData | None) -> None:
        self.reader = pq.ParquetReader()
        self.reader.open(self._stream, metadata=metadata, buffer_size=self._buffer_size, **_OPTIONS)
        self.metadata, self.schema = self.reader.metadata, self.reader.schema_arrow
        self.layout: bytes = self.schema.remove_metadata().serialize().to_pybytes()
        """Equal for files whose columns have the same names, types and field ids."""

    def _amend(self) -> None:
        with _parsing():
            footer = _amended(self._footer())
        self._open(pq.read_metadata(pa.BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)))
        self.amended = True

    def _footer(self) -> bytes:
        end = self._stream.size() - 4 - len(_MAGIC)
        length = int.from_bytes(self._stream.read_at(4, end), "little")
        return bytes(self._stream.read_at(length, end - length))

    def stream_columns(self, buffer_size: int) -> None:
        """Read each column through a buffer of its own, however large the file's row groups are."""
        self._buffer_size = buffer_size
        self._open(self.metadata)

    def longest_in_dictionary(self, group: int, leaf: int) -> int | None:
        """The length of the longest value in a column chunk's dictionary, or None if no dictionary was found."""
        reader = pq.ParquetReader()
        reader.open(self._stream, metadata=self.metadata, buffer_size=64 * 1024, read_dictionary=[leaf], **_OPTIONS)
        array = next(reader.iter_batches(1, [group], [leaf], use_threads=False)).column(0)
        while array.type.num_fields:
            array = array.field(0) if pa.types.is_struct(array.type) else array.values
        if not pa.types.is_dictionary(array.type):
            return None
        longest: int | None = pc.max(pc.binary_length(array.dictionary)).as_py()
        return longest

    def decoded_sizes(self, leaves: Container[int]) -> dict[tuple[int, int], int]:
        """The total length of the strings in each (row group, leaf column), which newer writers record."""
        if self._sizes is None:
            self._sizes = dict(self._read_sizes(leaves))
        return self._sizes

    def _read_sizes(self, leaves: Container[int]) -> Iterator[tuple[tuple[int, int], int]]:
        cursor = thrift.Cursor(self._footer())
        with _parsing():
            for group in _elements(cursor, _ROW_GROUPS):
                for leaf in _elements(cursor, _COLUMNS):
                    if leaf not in leaves:
                        cursor.skip(thrift.STRUCT)
                        continue
                    for _ in _nested(cursor, (_COLUMN_METADATA, _SIZE_STATISTICS, _UNENCODED_BYTES)):
                        yield (group, leaf), cursor.integer()


def _elements(cursor: thrift.Cursor, field_id: int) -> Iterator[int]:
    for _ in cursor.enter(field_id):
        yield from range(cursor.list_header()[0])


def _nested(cursor: thrift.Cursor, field_ids: Sequence[int]) -> Iterator[None]:
    for _ in cursor.enter(field_ids[0]):
        yield from _nested(cursor, field_ids[1:]) if field_ids[1:] else [None]


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (IndexError, ValueError) as error:
        raise Unreadable(f"its footer is damaged ({error})") from error


@lru_cache(maxsize=64)
def _is_misread(layout: bytes) -> bool:
    def within(type_: pa.DataType) -> bool:
        if isinstance(type_, pa.BaseExtensionType):
            return within(type_.storage_type)
        is_int96 = pa.types.is_timestamp(type_) and type_.unit == "s"
        children = (type_.field(at).type for at in range(type_.num_fields))
        return is_int96 or pa.types.is_dictionary(type_) or any(map(within, children))

    return any(map(within, pa.ipc.read_schema(pa.py_buffer(layout)).types))


def _amended(footer: bytes) -> bytes:
    cursor = thrift.Cursor(footer)
    next(cursor.enter(_SCHEMA))
    length, _ = cursor.list_header()
    start = cursor.position
    elements = [cursor.struct() for _ in range(length)]
    for element in elements:
        if element.get(_TYPE) == _INT96:
            element |= {_TYPE: _FIXED_LENGTH, _TYPE_LENGTH: thrift.i32(12)}
        elif element.get(_CONVERTED_TYPE) in (_MAP, _MAP_KEY_VALUE) and element.get(_REPETITION) != _REPEATED:
            element[_CONVERTED_TYPE] = _LIST
            element.pop(_LOGICAL_TYPE, None)
    rest = footer[cursor.position :].replace(b"ARROW:schema", b"ARROW:unused")
    return footer[:start] + b"".join(map(thrift.encode_struct, elements)) + rest
