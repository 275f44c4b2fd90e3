"""Reads the environments of reconcile.yaml. No message repeats a value of theirs, which may be a credential."""

import os
from dataclasses import replace
from pathlib import Path

from reconciler.declare import keys
from reconciler.declare.nodes import Entries, Node
from reconciler.declare.paths import anchor_catalog
from reconciler.declare.problems import Problems, nearest, quoted
from reconciler.declare.reader import Reader, choice
from reconciler.declare.units import parse_size
from reconciler.model.project import CompactionSettings, Environment, SparkSettings
from reconciler.secrets import remember_secrets

LOCAL = "local"
_LOCAL_CATALOG = {"type": "sql", "uri": "sqlite:///.reconcile/catalog.db", "warehouse": ".reconcile/warehouse"}
_catalog_type = choice("catalog type", "rest", "sql", "hive", "glue", "dynamodb", "bigquery", "in-memory")
_NEVER_EMPTY = ("name", "type", "uri", "warehouse")


def read_environment(
    problems: Problems, root: Path, name: str, node: Node | None, *, connect: bool
) -> tuple[Environment, Reader]:
    """The environment, and a reader that knows its variables. With no node, it is the embedded one."""
    literal = Reader(problems, {}, lambda _: "a variable cannot refer to another, or to the process environment")
    entries = literal.mapping(node, "an environment", keys.ENVIRONMENT)
    written = literal.mapping(entries.get("variables"), "variables")
    variables = {key: literal.text(value) or "" for key, value in written.items()}
    reader = Reader(problems, variables, lambda key: _no_variable(key, name, variables))
    outside = Reader(problems, os.environ if connect else None, "the environment variable {} is not set".format)

    catalog = _catalog(outside, entries["catalog"]) if "catalog" in entries else {}
    if not catalog and name == LOCAL:
        catalog = dict(_LOCAL_CATALOG)
    elif node and not entries.keys() & {"catalog", "metastore"}:
        literal.refuse(node, f"the environment {quoted(name)} needs a `catalog`", at_key=True)
    catalog_name = catalog.pop("name", name)
    metastore = outside.optional(entries, "metastore", _address)
    remember_secrets({"uri": metastore})
    spark = _spark(outside, entries.get("spark"))
    compaction = _compaction(reader, entries.get("compaction"))
    return Environment(name, catalog_name, anchor_catalog(root, catalog), metastore, spark, compaction), reader


def read_connections(root: Path, name: str, node: Node) -> Environment | str:
    """The catalog and metastore of another environment, or else the reason why they cannot be filled in."""
    problems = Problems()
    entries = node.value if isinstance(node.value, dict) else {}
    wanted = {key: value for key, value in entries.items() if key in ("catalog", "metastore")}
    environment, _ = read_environment(problems, root, name, Node(wanted, node.mark), connect=True)
    return problems[0].message if problems else environment


def _no_variable(key: str, environment: str, variables: dict[str, str]) -> str:
    close = nearest(key, variables)
    advice = f"did you mean {quoted(close)}?" if close else "add it to `variables`, or write $${ for a literal ${"
    return f"the environment {quoted(environment)} has no variable {quoted(key)}: {advice}"


def _address(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty: is the environment variable set?")
    return text.strip()


def _flatten(reader: Reader, entries: Entries, prefix: str = "") -> dict[str, str]:
    """Nested maps become dotted keys."""
    flat: dict[str, str] = {}
    for key, node in entries.items():
        if isinstance(node.value, dict):
            flat |= _flatten(reader, node.value, f"{prefix}{key}.")
        elif node.plain and node.value == "":
            reader.refuse(node, "this needs a value: write `key: value`, quoted if it has commas", at_key=True)
        elif (value := reader.parse(node, _address if prefix + key in _NEVER_EMPTY else str)) is not None:
            flat[prefix + key] = value
    return flat


def _settings(reader: Reader, node: Node | None, what: str) -> dict[str, str]:
    settings = _flatten(reader, reader.mapping(node, what))
    remember_secrets({key: value for key, value in settings.items() if not value.startswith("${")})
    return settings


def _catalog(reader: Reader, node: Node) -> dict[str, str]:
    if isinstance(node.value, str) and node.value.replace("-", "_").isidentifier() and not node.is_null:
        return {"name": node.value}
    settings = _settings(reader, node, "catalog")
    if isinstance(node.value, dict) and "${" not in settings.get("type", "${"):
        settings["type"] = reader.parse(node.value["type"], _catalog_type) or ""
    return settings


def _spark(reader: Reader, node: Node | None) -> SparkSettings | None:
    if node is None or node.is_null:
        return None
    entries = reader.mapping(node, "spark", keys.SPARK)
    master, remote = (reader.optional(entries, key, _address) for key in ("master", "remote"))
    remember_secrets({"master": master, "remote": remote})
    if master and remote:
        reader.refuse(entries["master"], "give Spark either `remote` or `master`, not both", at_key=True)
    return SparkSettings(master, remote, _settings(reader, entries.get("conf"), "conf"))


def _compaction(reader: Reader, node: Node | None) -> CompactionSettings:
    entries = reader.mapping(node, "compaction", (*keys.COMPACTION, "grace") if _has_grace(node) else keys.COMPACTION)
    if "grace" in entries:
        message = "`grace` has been removed, because Hive compaction no longer waits for queries. Delete this line"
        reader.refuse(entries["grace"], message, at_key=True)
    usual = CompactionSettings()
    return replace(
        usual,
        memory=reader.optional(entries, "memory", parse_size) or usual.memory,
        spark_above=reader.optional(entries, "spark_above", parse_size) or usual.spark_above,
    )


def _has_grace(node: Node | None) -> bool:
    return node is not None and isinstance(node.value, dict) and "grace" in node.value
