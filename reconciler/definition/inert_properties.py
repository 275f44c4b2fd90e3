"""Declared properties that are an engine's table options, and so do not do what their author expects."""

from collections.abc import Iterator

from reconciler.core.codes import Code
from reconciler.core.engine_options import engine_option
from reconciler.core.findings import Hazard
from reconciler.core.table import DeclaredTable, LiveTable


def inert_property_hazards(declared: DeclaredTable, live: LiveTable | None) -> Iterator[Hazard]:
    """Flag each one in every plan. One that a table may have on purpose is flagged only by the plan that sets it."""
    properties = declared.definition.properties
    beside = {"stored_as": declared.definition.stored_as or ""} | properties
    for key, value in properties.items():
        option = engine_option(key, value, declared.format, beside)
        if not option or (option.may_be_meant and live and live.definition.properties.get(key) == value):
            continue
        effect = "at most Athena reads it" if option.kept_by_athena else "it is stored and has no effect"
        defaults = declared.source.inherited.get(f"properties.{key}")
        place = f" (set in {defaults})" if defaults else ""
        message = f"{key}{place} is an option of an engine's CREATE TABLE. As a property, {effect}: {option.advice}"
        yield Hazard(Code.INERT_PROPERTY, message, declared.source.line_of("properties"))
