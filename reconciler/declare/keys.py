"""The keys of each map in the files, with what they mean. Reading and the JSON Schema share them."""

COLUMN = {
    "name": "The column's name, as typed.",
    "type": "An Iceberg or Spark SQL type, such as long, decimal(12,2) or list<struct>.",
    "required": "Whether NULL is refused. Relaxing it cannot be undone.",
    "comment": "What the column holds.",
    "renamed_from": "The former name, or a list of them. The data is kept.",
    "fields": "The fields of a bare `struct` in the type.",
    "start_empty": "The field id of a dropped column of this name, as the plan prints it. Adds a new, empty column.",
}
DROPPED_COLUMN = {"name": "The column, such as items.note.", "id": "The field id that the plan prints."}
FILES = {
    "target_size": "The size of a data file on disk, such as 128MB.",
    "min_files": "How many small files in one partition are worth a rewrite. 5 if left out.",
    "rewrite_old_partitions": "Whether files of earlier partitionings are moved into the current one.",
}
ROWS = {
    "column": "The column that tells a row's age.",
    "keep": "How long rows are kept, such as 400d.",
    "format": "How a string or integer column spells time: a pattern such as yyyyMMdd, epoch_seconds or epoch_millis.",
}
RETENTION = {
    "snapshots": "How long snapshots are kept, such as 7d.",
    "min_snapshots": "How many snapshots are kept whatever their age.",
    "rows": "Deletes rows once they are old.",
    "orphan_files": "Deletes files that nothing refers to once they are this old. At least 1d.",
}
DEFAULTS = {
    "properties": "Table properties to manage. `~` as a value cancels an inherited one.",
    "files": "Compaction of small files. `off` cancels what is inherited.",
    "retention": "Deletion of old snapshots, rows and orphan files. `off` cancels what is inherited.",
    "extra_columns": "What a live column that is not declared does: block (the default) or keep.",
    "environments": "The environments that have the table. All if left out.",
    "owns_files": "The environments in which an Iceberg table's folder is its alone, though outside their warehouse.",
}
TABLE = {
    "table": "namespace.table, at any depth.",
    "columns": "Every column, in order.",
    "comment": "What the table holds.",
    "format": "iceberg (the default) or hive.",
    "renamed_from": "The former namespace.table, or a list of them.",
    "location": "Where the table is created. A different live location blocks.",
    "format_version": "Iceberg's format version. 2 at creation if left out.",
    "dropped_columns": "Columns to drop, with their data.",
    "identifier": "The columns that identify a row.",
    "partition_by": "Partition fields, such as day(ts) or bucket(16, id) as shard.",
    "sort_by": "Sort fields, such as ts desc nulls last.",
    **DEFAULTS,
    "allow": "The codes of guards that are waived for this table.",
    "definition": "`external` leaves the table's creation and columns to another tool.",
    "stored_as": "A Hive table's file format. parquet at creation if left out.",
    "external": "Whether a Hive table is external.",
    "start_empty": "The identity of a dropped or like-named table, as the plan prints it. Creates a new, empty table.",
    "drop": "Drops the table: with_data deletes its files, keep_data leaves them.",
    "drop_id": "The identity of the table to drop, as the plan prints it.",
}
DROP = ("table", "drop", "format", "environments", "allow", "drop_id", "owns_files")
EXTERNAL = ("table", "definition", "format", "environments", "allow", "properties", "files", "retention", "owns_files")
ICEBERG_ONLY = ("format_version", "identifier", "sort_by")
HIVE_ONLY = ("stored_as", "external")
STORED_AS = ("parquet", "orc", "avro", "textfile", "sequencefile", "rcfile", "csv", "json")

SPARK = {
    "remote": "A Spark Connect address, such as sc://spark:15002.",
    "master": "A Spark master, such as local[*].",
    "conf": "Spark settings, passed through.",
}
COMPACTION = {
    "memory": "How much row data the local engine holds at once. 512MB if left out.",
    "spark_above": "With --engine auto, rewrites larger than this go to Spark. 100GB if left out.",
}
ENVIRONMENT = {
    "catalog": "`name`, and any PyIceberg catalog property. ${NAME} reads the process environment.",
    "variables": "Values for ${name} in table files and defaults.",
    "metastore": "The Hive Metastore of `format: hive` tables, such as thrift://metastore:9083.",
    "spark": "Where Spark jobs run.",
    "compaction": "Limits on compaction.",
}
PROJECT = {
    "environments": "Catalogs by name. The first is the default.",
    "defaults": "Settings for every table.",
    "consumers": "Globs of downstream SQL files to check changes against.",
}
