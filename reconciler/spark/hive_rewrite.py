"""Rewrites a list of Parquet or ORC files into an exact number of files, and proves that the rows are the same."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from reconciler.core.errors import ReconcileError
from reconciler.core.sql import SUBSTITUTION, identifier

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_FILE, _ROW = "reconcile_file_number", "reconcile_row_number"
_ROWS_PER_SPLIT = 1 << 33  # as in monotonically_increasing_id
_GLOB = re.compile(r"[][{}*?\\]")  # escaped, because Spark's option to disable globs reads such files many times
_JSON_OPTIONS = (
    "map('ignoreNullFields', 'false', 'timestampFormat', 'y-MM-dd HH:mm:ss.SSSSSSXXX', "
    "'timestampNTZFormat', 'y-MM-dd HH:mm:ss.SSSSSS')"
)
# Whatever the cluster's own settings, nothing may be skipped, matched differently or converted.
_SETTINGS = {
    SUBSTITUTION: "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.maxRecordsPerFile": "0",
    "spark.sql.files.openCostInBytes": str(256 * 1024),
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",
    "spark.sql.orc.impl": "native",
    "spark.sql.parquet.int96TimestampConversion": "false",
    **{
        f"spark.sql.parquet.{kind}RebaseModeIn{side}": "CORRECTED"
        for kind in ("datetime", "int96")
        for side in ("Read", "Write")
    },
}


@dataclass(frozen=True, slots=True)
class Encoding:
    """How Parquet is written. Spark has only session settings for these, and no write options."""

    timestamps: str
    legacy: bool


@dataclass(frozen=True, slots=True)
class Digest:
    rows: int
    checksum: int


class Rewriter:
    """Reads, writes and verifies one table's files. Threads can share it, as long as none calls `use` meanwhile."""

    def __init__(self, spark: "SparkSession", stored_as: str, schema: dict[str, Any]) -> None:
        from pyspark.sql.types import StructType

        self._spark, self._format, self._schema = spark, stored_as, StructType.fromJson(schema)
        # xxhash64 skips NULLs and rejects maps, so we also hash `IS NULL`, and hash nested values as JSON.
        parts = [
            f"{name}, {name} IS NULL"
            if isinstance(field["type"], str) and field["type"] != "variant"
            else f"to_json(struct({name}), {_JSON_OPTIONS})"
            for field in schema["fields"]
            for name in [identifier(field["name"])]
        ]
        self._hash = f"CAST(xxhash64({', '.join(parts)}) AS DECIMAL(20, 0))"
        for key, value in _SETTINGS.items():
            spark.conf.set(key, value)

    def use(self, encoding: Encoding) -> None:
        self._spark.conf.set("spark.sql.parquet.outputTimestampType", encoding.timestamps)
        self._spark.conf.set("spark.sql.parquet.writeLegacyFormat", str(encoding.legacy).lower())

    def read(self, files: Sequence[str]) -> "DataFrame":
        reader = self._spark.read.format(self._format).schema(self._schema)
        return reader.load([_GLOB.sub(r"\\\g<0>", file) for file in files])

    def _splits(self, rows: "DataFrame") -> dict[int, Digest]:
        hashed = rows.selectExpr("spark_partition_id() AS split", f"{self._hash} AS hash")
        totals = hashed.groupBy("split").agg({"*": "count", "hash": "sum"}).collect()
        return {row["split"]: Digest(row["count(1)"], int(row["sum(hash)"])) for row in totals}

    def write(self, rows: "DataFrame", folder: str, files: int, options: Mapping[str, str]) -> Digest:
        """Write `rows` as `files` files, and return their digest.

        Each input file's rows keep their order, so that they compress as well and their statistics stay as selective.
        """
        splits = self._splits(rows)
        digest = _total(splits)
        if files == 1 or not digest.rows:
            writer = rows.coalesce(1).write
        else:
            starts = accumulate((splits[n].rows if n in splits else 0 for n in range(max(splits))), initial=0)
            start = f"array({', '.join(f'{each}L' for each in starts)})[int({_ROW} DIV {_ROWS_PER_SPLIT})]"
            number = f"({start} + {_ROW} % {_ROWS_PER_SPLIT}) * {files} DIV {digest.rows}"
            numbered = rows.selectExpr("*", f"monotonically_increasing_id() AS {_ROW}")
            spread = numbered.selectExpr("*", f"{number} AS {_FILE}").repartition(files, _FILE)
            writer = spread.sortWithinPartitions(_FILE, _ROW).drop(_ROW).write.partitionBy(_FILE)
        writer.format(self._format).options(**options).save(folder)
        return digest

    def verify(self, files: Sequence[str], expected: Digest) -> None:
        found = _total(self._splits(self.read(files)))
        if found.rows != expected.rows:
            raise ReconcileError(f"the new files hold {found.rows:,} rows, not {expected.rows:,}")
        if found != expected:
            raise ReconcileError("the new files' checksum differs from the old ones'")


def _total(splits: Mapping[int, Digest]) -> Digest:
    return Digest(sum(each.rows for each in splits.values()), sum(each.checksum for each in splits.values()))
