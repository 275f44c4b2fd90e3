"""Reports the misspelled properties of an environment's catalog, each at its line."""

from collections.abc import Iterator

from reconciler.declare.nodes import Node
from reconciler.declare.problems import Problem
from reconciler.remote.catalog_keys import misspelled_key


def misspelled_properties(environment: Node | None) -> Iterator[Problem]:
    """These are errors, because without its `warehouse` or `glue.region` a run may reach another catalog."""
    catalog = environment.value.get("catalog") if environment and isinstance(environment.value, dict) else None
    written = dict(_dotted(catalog)) if catalog else {}
    for key, node in written.items():
        if (slip := misspelled_key(key)) and slip[1] not in written:
            yield node.problem(
                f"the catalog has no property `{slip[0]}`, so it would be ignored: did you mean `{slip[1]}`? "
                "If it is meant for Spark, set it under `spark.conf`",
                at_key=True,
            )


def _dotted(node: Node, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for key, child in node.value.items() if isinstance(node.value, dict) else ():
        if isinstance(child.value, dict):
            yield from _dotted(child, f"{prefix}{key}.")
        elif not (child.plain and child.value == ""):  # a key with no value has its own message
            yield prefix + key, child
