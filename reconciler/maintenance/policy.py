"""Describes and compares whole policies, by asking every task about its own settings."""

from reconciler.core.policy import WAIVABLE, Policy
from reconciler.maintenance.tasks import TASKS

_IN_FILE_ORDER = sorted(TASKS, key=lambda task: task.key.partition(".")[0])
SETTINGS = tuple(task.settings for task in _IN_FILE_ORDER if task.settings)
"""The model of each task's keys in a table's file."""
DEFAULT_SETTINGS = {key: value for task in _IN_FILE_ORDER for key, value in task.defaults.items()}


def policy_settings(policy: Policy) -> dict[str, str]:
    """Return each setting that is on, as text, under its key in a table's file."""
    shown = {key: value for task in _IN_FILE_ORDER for key, value in task.describe(policy).items()}
    if policy.allow:
        shown["allow"] = ", ".join(policy.allow)
    if policy.owns_files:
        shown["owns_files"] = "this environment"
    return shown


def policy_properties(policy: Policy) -> dict[str, str]:
    """Return the table properties through which other engines follow the policy."""
    return {key: value for task in TASKS for key, value in task.properties(policy).items()}


def deletes_more_than(policy: Policy, other: Policy) -> tuple[str, ...]:
    """Return the keys under which `policy` deletes something that `other` keeps."""
    keys = [key for task in TASKS for key in task.deletes_more(policy, other)]
    if any(code in WAIVABLE and code not in other.allow for code in policy.allow):
        keys.append("allow")
    if policy.owns_files and not other.owns_files:
        keys.append("owns_files")
    return tuple(keys)
