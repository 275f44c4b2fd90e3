"""The maintenance tasks that run on Hive tables.

Every plan imports this module, so each function imports the code that reads and writes files only when it is called.
"""

from typing import TYPE_CHECKING

from reconciler.core.errors import Conflict
from reconciler.core.facts import Answers
from reconciler.core.plan import Done
from reconciler.hive.rules import compaction, expiry
from reconciler.hive.rules.finishing import is_staged, open_expiries
from reconciler.hive.rules.questions import File, Footer, Footers, Partitions
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.compaction.task import Compaction
from reconciler.maintenance.finishing import FinishCompaction, Finishing
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.rows.task import RowExpiry
from reconciler.maintenance.rule_context import RuleContext
from reconciler.runtime.job import Job
from reconciler.table_format import Support, SupportedTasks

if TYPE_CHECKING:
    from reconciler.hive.context import Context

SUPPORTED: "SupportedTasks[Context]" = SupportedTasks()
ANSWERS: "Answers[Context]" = Answers()


def _finish(context: "Context", step: FinishCompaction, rule_context: RuleContext, job: Job) -> Done:
    from reconciler.hive.finishing import Finisher
    from reconciler.hive.staged.expiring import bring_back
    from reconciler.hive.staged.finishing import bring_home

    metastore, storage, live = context.metastore, context.storage, rule_context.live
    expiries = open_expiries(rule_context)
    messages = Finisher(metastore, storage, live, job, {each.home for each in expiries.dropped}).finish_runs()
    messages += [bring_home(metastore, storage, live, job)] if is_staged(rule_context) else []
    messages += [bring_back(metastore, storage, live.name, each) for each in expiries.hidden]
    return Done("; ".join(messages) or "deleted the working files of a stopped run")


def _require_finished(rule_context: RuleContext) -> None:
    if any(each.is_away for each in rule_context.facts[Partitions()]):
        raise Conflict("the step was planned while a compaction by an earlier release was unfinished")


def _expire_rows(context: "Context", step: ExpireRows, rule_context: RuleContext, job: Job) -> Done:
    from reconciler.hive.expiry import expire

    _require_finished(rule_context)
    return expire(context.metastore, context.storage, step, rule_context, job)


@ANSWERS.to(Footers).by
def _read_footers(context: "Context", question: Footers) -> dict[tuple[str, File], Footer]:
    if unread := [each for each in question.files if each not in context.footers]:
        from reconciler.hive.folders import for_each
        from reconciler.hive.footers import read_footer

        stored_as = context.live.definition.stored_as or ""
        context.footers.update(for_each(lambda each: read_footer(context.storage, *each, stored_as), unread))
    return {each: context.footers[each] for each in question.files}


def _compact(context: "Context", step: Compact, rule_context: RuleContext, job: Job) -> Done:
    from reconciler.hive.compaction.run import compact

    _require_finished(rule_context)
    return compact(context.metastore, context.storage, context.environment, step, rule_context, job)


SUPPORTED.add(Support(Finishing(), _finish))
SUPPORTED.add(Support(RowExpiry(), _expire_rows, expiry.review))
SUPPORTED.add(Support(Compaction(), _compact, compaction.review, deletes=True))
