"""Just enough of Thrift's compact protocol to take a Parquet footer apart, and to write its schema back.

PyArrow does not expose a footer's raw fields, and the `thrift` package is an optional dependency.
"""

from collections.abc import Iterator

from reconciler.iceberg.manifests.avro import encode_long

I32, STRUCT = 5, 12
_BYTE, _I64, _DOUBLE, _BINARY, _LIST = 3, 6, 7, 8, 9

Fields = dict[int, tuple[int, bytes]]
"""A struct's fields by id, each with its type and its encoded value."""


class Cursor:
    """Reads forward through encoded bytes. Damage raises `IndexError` or `ValueError`."""

    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def integer(self) -> int:
        zigzag = self._varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def fields(self) -> Iterator[tuple[int, int]]:
        """The id and type of each field of the struct that starts here. The caller must read or skip each value."""
        field_id = 0
        while header := self._byte():
            field_id = field_id + (header >> 4) if header >> 4 else self.integer()
            yield field_id, header & 15

    def enter(self, wanted: int) -> Iterator[None]:
        """Stop at one field of the struct that starts here, if it has it, and skip the others."""
        for field_id, type_ in self.fields():
            if field_id == wanted:
                yield
            else:
                self.skip(type_)

    def list_header(self) -> tuple[int, int]:
        """The length and element type of the list that starts here."""
        header = self._byte()
        return self._varint() if header >> 4 == 15 else header >> 4, header & 15

    def struct(self) -> Fields:
        found = {}
        for field_id, type_ in self.fields():
            start = self.position
            self.skip(type_)
            found[field_id] = type_, self.content[start : self.position]
        return found

    def skip(self, type_: int) -> None:
        self.position = _end_of(type_, self.content, self.position)

    def _byte(self) -> int:
        self.position += 1
        return self.content[self.position - 1]

    def _varint(self) -> int:
        value, self.position = _varint(self.content, self.position)
        return value


def _varint(content: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := content[position]) & 0x80:
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
    return value | byte << shift, position + 1


def _end_of(type_: int, content: bytes, position: int) -> int:
    """Where a value ends. A boolean field has no value: its type says whether it is true."""
    if _BYTE < type_ <= _I64:
        while content[position] & 0x80:
            position += 1
        return position + 1
    if type_ == STRUCT:
        while header := content[position]:
            position = position + 1 if header >> 4 else _end_of(I32, content, position + 1)
            position = _end_of(header & 15, content, position)
        return position + 1
    if type_ == _BINARY:
        return sum(_varint(content, position))
    if type_ == _LIST:
        header = content[position]
        length, position = _varint(content, position + 1) if header >> 4 == 15 else (header >> 4, position + 1)
        for _ in range(length):
            position = _end_of(max(header & 15, _BYTE), content, position)
        return position
    if type_ > _LIST:
        raise ValueError(f"unexpected Thrift type {type_}")
    return position + {_BYTE: 1, _DOUBLE: 8}.get(type_, 0)


def i32(value: int) -> tuple[int, bytes]:
    return I32, encode_long(value)  # Avro and Thrift encode integers alike


def encode_struct(fields: Fields) -> bytes:
    encoded = (bytes([type_]) + encode_long(field_id) + value for field_id, (type_, value) in sorted(fields.items()))
    return b"".join(encoded) + b"\0"
