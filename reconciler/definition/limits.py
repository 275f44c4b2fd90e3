"""What the table's format version or its catalog cannot hold."""

from collections.abc import Iterator

from reconciler.core.codes import Code
from reconciler.core.findings import Block
from reconciler.core.names import show_name, show_path
from reconciler.core.questions import Limits
from reconciler.core.table import Definition
from reconciler.core.types import FORMAT_3_TYPES, Primitive, needs_format_3, walk


def limit_blocks(old: Definition, new: Definition, limits: Limits) -> Iterator[Block]:
    version = new.format_version
    if version is not None and version > limits.max_format_version:
        way_out = "Change it with Spark" if old.format_version == version else "Leave it at format 2"
        yield Block(
            Code.FORMAT_UNSUPPORTED,
            f"this kind of catalog cannot commit a format {version} table without a JVM. {way_out}, or reach the "
            "catalog through a REST server.",
        )
    for path, column in walk(new.columns) if version is not None and version < 3 else ():
        if isinstance(column.type, Primitive) and column.type.family in FORMAT_3_TYPES:
            message = f"{show_path(path)} is {column.type}, which {needs_format_3(column.type)}."
            yield Block(Code.FORMAT_UNSUPPORTED, message, column.line)
    if (longest := limits.max_comment_length) is not None:
        for column in new.columns:
            if len(column.comment or "") > longest:
                message = (
                    f"this catalog holds {longest} characters of a comment. Shorten that of {show_name(column.name)}."
                )
                yield Block(Code.TOO_LONG_FOR_CATALOG, message, column.line)
    if (longest := limits.max_property_length) is not None:
        before = old.properties | {"comment": old.comment or ""}
        for key, value in (new.properties | {"comment": new.comment or ""}).items():
            if len(value) > longest and before.get(key) != value:
                yield Block(
                    Code.TOO_LONG_FOR_CATALOG, f"this catalog holds {longest:,} characters of a value. Shorten {key}."
                )
