"""All that a maintenance rule may look at."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from reconciler.core.facts import Facts
from reconciler.core.policy import Policy
from reconciler.core.project import CompactionSettings
from reconciler.core.step import Step
from reconciler.core.table import LiveTable


@dataclass(frozen=True, slots=True)
class Engines:
    choice: Literal["auto", "local", "spark"] = "auto"
    spark_configured: bool = False
    settings: CompactionSettings = field(default_factory=CompactionSettings)


@dataclass(frozen=True, slots=True)
class RuleContext:
    live: LiveTable
    """During a plan, the table as it will be after its definition steps. Its `handle` is still the old one, so
    questions name columns by id. During an apply, the table as it is."""
    policy: Policy
    facts: Facts
    now: datetime
    engines: Engines
    pending: tuple[Step, ...] = ()
    """The steps that will run before this one. Empty at apply time."""
