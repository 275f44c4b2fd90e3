"""Reads and writes Avro files as Iceberg uses them: fields are found by id, and unwanted fields are skipped.

General Avro libraries decode every statistic of every entry, which is most of a manifest. They also cannot say where a
record starts and ends, which we need in order to copy it byte for byte.
"""

import bz2
import json
import os
import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from pyiceberg.avro.decoder import BinaryDecoder, new_decoder

from reconciler.core.errors import ReconcileError

Reader = Callable[[BinaryDecoder], Any]
Schema = Any

_MAGIC = b"Obj\x01"
_SYNC_LENGTH = 16
_COMPLEX = ("record", "array", "map", "enum", "fixed")
_Decoder = type(new_decoder(b"\0"))  # the compiled one: calling its methods unbound spares a lookup for each value
_PRIMITIVES: dict[str, Reader] = {
    "null": lambda decoder: None,
    "boolean": _Decoder.read_boolean,
    "int": _Decoder.read_int,
    "long": _Decoder.read_int,
    "float": _Decoder.read_float,
    # The compiled decoder's `read_double` returns a 32-bit float, which turns 0.1 into 0.10000000149.
    "double": lambda decoder: struct.unpack("<d", decoder.read(8))[0],
    "bytes": _Decoder.read_bytes,
    "string": _Decoder.read_utf8,
}


@dataclass(frozen=True, slots=True)
class Container:
    schema: bytes
    codec: str
    blocks: list[tuple[int, bytes]]
    """How many records each holds, and its compressed bytes."""


@contextmanager
def decoding(location: str, tolerant: bool = False) -> Iterator[None]:
    """Report a decoding error as a damaged file. If `tolerant`, just leave the `with` block instead."""
    try:
        yield
    except (EOFError, ValueError, LookupError, OverflowError, struct.error, zlib.error) as error:
        if not tolerant:
            raise ReconcileError(f"{location} is damaged or encrypted ({error}): restore it from a backup") from error


def open_container(content: bytes, *, header_only: bool = False) -> Container:
    """Split an Avro file into its schema and blocks. With `header_only`, `content` may be just the file's start."""
    if not content.startswith(_MAGIC):
        raise ValueError("not an Avro file")
    decoder = new_decoder(content)

    def take(length: int) -> bytes:
        start = decoder.tell()
        if not 0 <= length <= len(content) - start:
            raise EOFError("the file is cut short")
        decoder.skip(length)
        return content[start : start + length]

    take(len(_MAGIC))
    header = {}
    while count := _block_count(decoder):
        for _ in range(count):
            key = take(decoder.read_int())
            header[key] = take(decoder.read_int())
    sync = take(_SYNC_LENGTH)
    blocks = []
    while not header_only and decoder.tell() < len(content):
        blocks.append((decoder.read_int(), take(decoder.read_int())))
        if take(_SYNC_LENGTH) != sync:
            raise ValueError("a block does not end with the file's marker")
    return Container(header[b"avro.schema"], header.get(b"avro.codec", b"null").decode(), blocks)


def decompress(codec: str, block: bytes) -> bytes:
    match codec:
        case "deflate":
            return zlib.decompress(block, -zlib.MAX_WBITS)
        case "null":
            return block
        case "bzip2":
            return bz2.decompress(block)
        case "zstandard":
            import pyarrow as pa

            return bytes(pa.input_stream(pa.py_buffer(block), compression="zstd").read())
        case "snappy":
            import pyarrow as pa

            zigzag = new_decoder(block).read_int()  # Snappy starts with its length, as a plain varint
            return bytes(pa.decompress(block[:-4], (zigzag << 1) ^ (zigzag >> 63), "snappy", asbytes=True))
    raise ValueError(f"unknown codec {codec}")


def compress(records: Iterable[bytes]) -> bytes:
    return zlib.compress(b"".join(records), 1, -zlib.MAX_WBITS)


def encode_long(value: int) -> bytes:
    value = (value << 1) ^ (value >> 63)
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def encode_container(schema: Schema, header: Mapping[str, str], blocks: Iterable[tuple[int, bytes]]) -> bytes:
    """`blocks` come from `compress`."""
    header = {**header, "avro.schema": json.dumps(schema), "avro.codec": "deflate"}
    sync = os.urandom(_SYNC_LENGTH)
    parts = [_MAGIC, encode_long(len(header))]
    for text in (text.encode() for pair in header.items() for text in pair):
        parts += [encode_long(len(text)), text]
    parts += [encode_long(0), sync]
    for count, block in blocks:
        parts += [encode_long(count), encode_long(len(block)), block, sync]
    return b"".join(parts)


def parse_schema(text: bytes) -> Schema:
    """Parse a schema, replacing references to named types by their definitions, and `{"type": "int"}` by `"int"`."""
    named: dict[str, Schema] = {}

    def resolve(schema: Schema) -> Schema:
        if isinstance(schema, list):
            return [resolve(branch) for branch in schema]
        if isinstance(schema, str):
            return schema if schema in _PRIMITIVES else named[schema.rpartition(".")[2]]
        if schema["type"] not in _COMPLEX and not (isinstance(schema["type"], str) and "logicalType" in schema):
            return resolve(schema["type"])
        if "fields" in schema:
            schema["fields"] = [{**field, "type": resolve(field["type"])} for field in schema["fields"]]
        for key in schema.keys() & {"items", "values"}:
            schema[key] = resolve(schema[key])
        if "name" in schema:
            named[schema["name"].rpartition(".")[2]] = schema
        return schema

    return resolve(json.loads(text))


def without_null(schema: Schema) -> Schema:
    """The type inside an optional one. BigQuery and DuckDB make every field optional, even the required ones."""
    return next((branch for branch in schema if branch != "null"), "null") if isinstance(schema, list) else schema


def field_type(record: Schema, field_id: int) -> Schema:
    """The type of a record's field when it is not null."""
    return without_null({field.get("field-id"): field["type"] for field in record["fields"]}[field_id])


def _or_null(schema: Schema, read: Reader) -> Reader:
    """Extend a reader of `without_null(schema)` to the whole of `schema`."""
    if not isinstance(schema, list):
        return read
    return lambda decoder: None if schema[decoder.read_int()] == "null" else read(decoder)


def record_reader(
    record: Schema, wanted: Collection[int] | None = None, special: Mapping[int, Reader] | None = None
) -> Reader:
    """Reads a record into a dict by field id. `special` holds readers for the non-null values of some fields."""
    special = special or {}
    fields = []
    for position, field in enumerate(record["fields"]):
        key = field.get("field-id", -1 - position)
        keep = wanted is None or key in wanted
        # Nearly every union is an optional field, and reading its branch here saves a call for each.
        type_ = field["type"]
        optional = isinstance(type_, list) and len(type_) == 2 and type_[0] == "null"
        type_ = type_[1] if optional else type_
        fields.append((key, optional, _or_null(type_, special[key]) if key in special else reader(type_, keep)))

    def read_record(decoder: BinaryDecoder) -> dict[int, Any]:
        row = {}
        for key, optional, read in fields:
            row[key] = None if optional and not decoder.read_int() else read(decoder)
        return row

    return read_record


def reader(schema: Schema, keep: bool = True) -> Reader:
    """Build a reader for a type. Unless `keep`, the reader only skips the value, and its result is meaningless."""
    if isinstance(schema, str):
        return _PRIMITIVES[schema]
    if isinstance(schema, list):
        branches = [None if branch == "null" else reader(branch, keep) for branch in schema]
        return lambda decoder: read(decoder) if (read := branches[decoder.read_int()]) else None
    match schema["type"]:
        case "record":
            return record_reader(schema)
        case "array":
            return _array_reader(schema["items"], keep)
        case "map":
            pair = [{"name": "key", "type": "string"}, {"name": "value", "type": schema["values"]}]
            return _array_reader({"type": "record", "fields": pair}, keep)
        case "enum":
            return _PRIMITIVES["int"]
        case "fixed":
            return methodcaller("read", schema["size"])
    return reader(schema["type"], keep)


def _block_count(decoder: BinaryDecoder) -> int:
    count = decoder.read_int()
    if count < 0:
        decoder.skip_int()
    return abs(count)


def _array_reader(items: Schema, keep: bool) -> Reader:
    """Iceberg's maps from field ids are arrays of pairs. They are read as dicts, a whole block at a time."""
    pair = [field["type"] for field in items.get("fields", ())] if isinstance(items, dict) else []

    def counts(decoder: Any) -> dict[int, int]:
        found: dict[int, int] = {}
        while count := decoder.read_int():
            if count < 0:
                decoder.skip_int()
            numbers = decoder.read_ints(2 * abs(count))
            if keep:
                found.update(zip(numbers[::2], numbers[1::2], strict=True))
        return found

    def bounds(decoder: Any) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        while count := decoder.read_int():
            if count < 0:
                decoder.skip_int()
            decoder.read_int_bytes_dict(abs(count), found)
        return found

    if pair == ["int", "long"]:
        return counts
    if pair == ["int", "bytes"]:
        return bounds
    read = reader(items, keep)

    def elements(decoder: BinaryDecoder) -> list[Any]:
        found = []
        while count := _block_count(decoder):
            for _ in range(count):
                found.append(read(decoder))
        return found

    record = without_null(items)
    fields = record.get("fields", ()) if isinstance(record, dict) else ()
    if [field["name"] for field in fields] == ["key", "value"]:
        return lambda decoder: dict(each.values() for each in elements(decoder) if each)
    return elements


def check_consumed(decoder: BinaryDecoder, block: bytes) -> None:
    if decoder.tell() != len(block):
        raise ValueError("a block does not match its record count")
