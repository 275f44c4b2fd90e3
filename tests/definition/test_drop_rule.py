"""What a drop's plan says, from facts given by hand."""

import pytest
import yaml

from reconciler.core.drop_trace import DropTrace
from reconciler.core.facts import Facts
from reconciler.core.questions import DropScope, EarlierDrop
from reconciler.core.table import DeclaredDrop, Definition, LiveTable
from reconciler.definition.drop import plan_drop

NAME = ("db", "t")


def plan(with_data, allow=(), unfinished=False, outside=()):
    declared = DeclaredDrop(name=NAME, with_data=with_data, drop_id="1", allow=allow)
    live = LiveTable(name=NAME, format="hive", identity="1", definition=Definition(columns=()), unfinished=unfinished)
    scope, facts = DropScope(folders=("/w/t",), files=1, size=1, outside_partitions=outside), Facts()
    return facts.settle(
        lambda: plan_drop(declared, live, facts), lambda q: DropTrace() if q == EarlierDrop() else scope
    )


@pytest.mark.parametrize("unfinished", [False, True])
def test_keep_data_says_when_it_first_finishes_a_compaction(unfinished):
    [step] = plan(with_data=False, unfinished=unfinished).steps
    assert any("finishes an earlier compaction" in note for note in step.notes) == unfinished


def test_a_suggested_waiver_keeps_those_that_the_file_has():
    [block] = plan(with_data=True, allow=("unverified-neighbours",), outside=("/elsewhere",)).blocked
    [line] = (line for line in block.message.splitlines() if "allow:" in line)
    assert yaml.safe_load(line) == {"allow": ["outside-partitions", "unverified-neighbours"]}
