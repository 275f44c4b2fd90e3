"""Keeps an older checkout from bringing back a drop or a shorter retention that a later commit took back.

Git's history decides where the clone has it. A clone that is one commit deep has none, so each table's record also
lists the commits that came before the one last applied. Only when neither settles it are the commits' times compared.
"""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from reconciler.model.commit import ID_LENGTH, MOST_EARLIER, Commit
from reconciler.model.names import TableName
from reconciler.model.project import Project
from reconciler.model.table import Declaration, DeclaredTable, LiveTable
from reconciler.model.units import some
from reconciler.plan.findings import Block
from reconciler.plan.intent import asks_for, losing_steps, takes_back
from reconciler.run import git
from reconciler.run.baseline import load_baseline, shapes
from reconciler.steps.base import Step

_NEAREST_ANCESTORS = 10
_CLOCK_TOLERANCE = 300
"""Seconds. A commit dated further in the future than this comes from a wrong clock, so its time proves nothing."""


class Checkout:
    """The project's working tree. Git is first asked when a table has steps."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._baseline = cache(lambda commit: load_baseline(project, commit))
        self._fork_point = cache(lambda commit: git.fork_point(project.root, commit))

    @cached_property
    def _head(self) -> git.Head | None:
        sha = os.environ.get("GITHUB_SHA")
        return git.describe_head(self._root) or (git.Head(sha) if sha else None)

    @cached_property
    def _ancestors(self) -> dict[str, None]:
        """Nearest first. The parents are known even where the clone stops at HEAD."""
        assert self._head is not None
        return dict.fromkeys(each[:ID_LENGTH] for each in (*self._head.parents, *git.ancestors(self._root)))

    @cached_property
    def _edited_files(self) -> list[str]:
        return git.uncommitted_files(self._root)

    @cached_property
    def _branches_ahead(self) -> list[str]:
        return git.branches_ahead(self._root)

    def commit_to_record(self, declaration: Declaration, live: LiveTable | None) -> Commit | None:
        """None if there is no commit, or if the table's record should keep the later one that it has."""
        head, applied = self._head, _applied(live)
        if head is None:
            return None
        if applied and self._lacks(applied, declaration) and self._fork_point(applied.id) in (None, head.id):
            return None
        id_ = head.id[:ID_LENGTH]
        known = (*list(self._ancestors)[:_NEAREST_ANCESTORS], *((applied.id, *applied.earlier) if applied else ()))
        earlier = tuple(each for each in dict.fromkeys(known) if each != id_)[:MOST_EARLIER]
        when = None if head.time is None else min(head.time, int(time.time()))
        return Commit(id_, when, self._is_edited(declaration), earlier)

    def blocks(self, declaration: Declaration, live: LiveTable | None, steps: Sequence[Step]) -> Iterator[Block]:
        """At most one block, if the steps would lose something only because the checkout lacks a later commit."""
        if live is None or not (losing := losing_steps(steps)) or self._head is None:
            return
        if (applied := _applied(live)) and self._lacks(applied, declaration):
            fork = self._fork_point(applied.id)
            if stale := self._inherited(losing, declaration, fork):
                yield _older(stale, *self._why_older(applied, fork))
                return
        for branch in self._branches_ahead:
            if fork := self._fork_point(branch):
                newest = self._declared_at(branch, declaration)
                if stale := [step for step in self._inherited(losing, declaration, fork) if takes_back(newest, step)]:
                    yield _older(stale, f"{branch} has a later commit that takes this back", f"Update it from {branch}")
                    return

    def _is_edited(self, declaration: Declaration) -> bool:
        return any(shapes(file, declaration.source.file) for file in self._edited_files)

    def _lacks(self, applied: Commit, declaration: Declaration) -> bool:
        """Whether the checkout is, or may be, without the change that was last applied to the table."""
        head = self._head
        assert head is not None
        id_ = head.id[:ID_LENGTH]
        if id_ == applied.id:
            return applied.edited and head.time is not None and not self._is_edited(declaration)
        # `git revert` quotes an id in its message, and no commit can quote one that was made after it.
        if applied.id in self._ancestors or applied.id in head.message:
            return False
        forks_earlier = bool(head.parents) and all(each[:ID_LENGTH] in applied.earlier for each in head.parents)
        if id_ in applied.earlier or forks_earlier or self._fork_point(applied.id):
            return True
        if head.time is None or applied.time is None:
            return False
        return not applied.time < head.time < time.time() + _CLOCK_TOLERANCE

    def _inherited(self, steps: list[Step], declaration: Declaration, fork: str | None) -> list[Step]:
        """The steps that the file asked for already at `fork`, or at HEAD. The others are this checkout's own doing."""
        assert self._head is not None
        if fork in (None, self._head.id) and not self._is_edited(declaration):
            return steps
        then = self._declared_at(fork or self._head.id, declaration)
        return [step for step in steps if asks_for(then, step)]

    def _declared_at(self, commit: str, declaration: Declaration) -> Declaration | None:
        return same_table(self._baseline(commit).declarations, declaration)

    def _why_older(self, applied: Commit, fork: str | None) -> tuple[str, str]:
        """The reason for the block, and the way out."""
        assert self._head is not None
        again = "If you do mean to go back, make a new commit"
        if self._head.id.startswith(applied.id):
            why = "the table was last applied from uncommitted edits on top of this commit"
            return why, f"Check out the commit that has them. {again}, even an empty one"
        if fork:
            why = f"the table was last applied from commit {applied.id}, which this checkout lacks"
            return why, f"Check out or merge that commit. {again} on top of it, as `git revert` does"
        why = f"the table was last applied from commit {applied.id}, and nothing shows this checkout to be later"
        return why, f"Run from the newest commit, with its history (`fetch-depth: 0` in a workflow). {again}"


def same_table(declarations: dict[TableName, Declaration], declaration: Declaration) -> Declaration | None:
    """The one of `declarations` that speaks of the same table, before or after a rename."""
    former = declaration.renamed_from if isinstance(declaration, DeclaredTable) else ()
    if found := next((declarations[name] for name in (declaration.name, *former) if name in declarations), None):
        return found
    tables = (each for each in declarations.values() if isinstance(each, DeclaredTable))
    return next((each for each in tables if declaration.name in each.renamed_from), None)


def with_commit(declared: DeclaredTable, commit: Commit | None) -> DeclaredTable:
    return replace(declared, source=replace(declared.source, commit=commit))


def _applied(live: LiveTable | None) -> Commit | None:
    return live.record.commit if live and live.record else None


def _older(steps: list[Step], why: str, way_out: str) -> Block:
    what = some([step.summary for step in steps])
    return Block("older-checkout", f"this checkout is out of date, and would lose data ({what}): {why}. {way_out}.")
