"""Makes manifests and data files look as other engines write them."""

import json

import fastavro
import pyarrow as pa

from tests.support.files import path_of

MAPPING = "schema.name-mapping.default"
DAY = 86_400_000_000
JULIAN_EPOCH = 2_440_588


def set_properties(table, properties):
    table.transaction().set_properties(properties).commit_transaction()


def map_names(table, *more):
    """Gives the table the name mapping of its schema, followed by `more` entries."""
    set_properties(table, {MAPPING: json.dumps([*json.loads(table.schema().name_mapping.model_dump_json()), *more])})


def field(name, type_, field_id=None):
    return pa.field(name, type_, metadata=None if field_id is None else {"PARQUET:field_id": str(field_id)})


def int96(nanoseconds, days):
    return nanoseconds.to_bytes(8, "little", signed=True) + (JULIAN_EPOCH + days).to_bytes(4, "little", signed=True)


def make_time_of_day_negative(file, moments):
    """In an uncompressed file, counts these INT96 moments back from the next midnight, as older PyArrow did."""
    path = path_of(file.file_path)
    content = path.read_bytes()
    for days, micros in (divmod(moment, DAY) for moment in moments):
        content = content.replace(int96(micros * 1000, days), int96((micros - DAY) * 1000, days + 1))
    path.write_bytes(content)


def read_avro(location):
    """The schema, records and header. Unlike PyIceberg, it keeps all of a double, and dates stay numbers."""
    with path_of(location).open("rb") as stream:
        blocks = fastavro.block_reader(stream)
        schema = json.loads(blocks.metadata["avro.schema"])
        plain = fastavro.parse_schema(_plain(schema))
        records = [fastavro.schemaless_reader(b.bytes_, plain) for b in blocks for _ in range(b.num_records)]
        return schema, records, {key: text for key, text in blocks.metadata.items() if not key.startswith("avro.")}


def _plain(schema):
    if isinstance(schema, list):
        return [_plain(each) for each in schema]
    if isinstance(schema, dict):
        return {key: _plain(each) for key, each in schema.items() if each == "decimal" or key != "logicalType"}
    return schema


def write_avro(location, schema, records, header):
    with path_of(location).open("wb") as stream:
        fastavro.writer(stream, schema, records, metadata=header)


def live_entries(table):
    """Each live data file's record, with its `spec_id`."""
    return [
        entry["data_file"] | {"spec_id": manifest["partition_spec_id"]}
        for manifest in read_avro(table.current_snapshot().manifest_list)[1]
        for entry in read_avro(manifest["manifest_path"])[1]
        if entry["status"] != 2
    ]


def restyle_manifests(table, style):
    """Rewrites the current snapshot's manifests and their list in place, in one of `STYLES`."""
    listing = table.current_snapshot().manifest_list
    list_schema, manifests, list_header = read_avro(listing)
    for manifest in manifests:
        schema, entries, header = read_avro(manifest["manifest_path"])
        for entry in entries if style == "bigquery" else ():
            entry["data_file"]["partition"] = entry["data_file"]["partition"] or None
        write_avro(manifest["manifest_path"], STYLES[style](schema), entries, header)
        manifest["manifest_length"] = path_of(manifest["manifest_path"]).stat().st_size
    write_avro(listing, STYLES[style](list_schema), manifests, list_header)


def _restyled(schema, wrap, optional):
    """`wrap` spells a primitive type, and `optional` a type that may be null, given whether it was required."""

    def inner(each):
        required = not isinstance(each, list)
        (type_,) = [each] if required else [branch for branch in each if branch != "null"]
        return optional(_restyled(type_, wrap, optional), required)

    if isinstance(schema, str):
        return wrap(schema) if schema in ("int", "long", "string", "bytes", "boolean", "float", "double") else schema
    if "fields" in schema:
        fields = [{k: v for k, v in each.items() if k != "default"} for each in schema["fields"]]
        return schema | {"fields": [each | {"type": inner(each["type"])} for each in fields]}
    return schema | {"items": inner(schema["items"])} if "items" in schema else schema


def _bigquery(schema):
    """Everything may be null, primitives are wrapped, and what an entry can inherit is left out."""
    fields = [each for each in schema["fields"] if each["field-id"] not in (1, 3, 4, 507)]
    return _restyled(schema | {"fields": fields}, lambda name: {"type": name}, lambda type_, _: ["null", type_])


def _duckdb(schema):
    return _restyled(
        schema, lambda name: {"type": name}, lambda type_, required: type_ if required else ["null", type_]
    )


def _null_last(schema):
    return _restyled(schema, str, lambda type_, required: type_ if required else [type_, "null"])


STYLES = {"bigquery": _bigquery, "duckdb": _duckdb, "null last": _null_last}
