"""Writes docs/codes.md from the `Code` enum. Run it with `make docs`."""

from pathlib import Path

from reconciler.core.codes import Code, Topic
from reconciler.core.policy import WAIVABLE

PAGE = Path(__file__).parents[2] / "docs/codes.md"
INTRODUCTION = """\
# Hazard and block codes

<!-- Generated from reconciler/core/codes.py by `make docs`. -->

A **hazard** tells the reviewer something, and stops nothing. A **block** says why work cannot be done and gives a way
out; the exit status is then 1. A blocked definition skips its table, and a blocked maintenance step only itself.
Codes are stable. Those marked † can be waived for one table, as in `allow: [mass-expiry]`."""


def table(topic):
    is_hazard = topic is Topic.HAZARD
    rows = (
        f"| `{code}`{' †' if code in WAIVABLE and not is_hazard else ''} | {meaning} | {way_out} |"
        for code in sorted(Code)
        for its_topic, meaning, way_out in code.explanations
        if its_topic is topic
    )
    return "\n".join([f"| Code | Means | {'What to do' if is_hazard else 'Way out'} |", "|---|---|---|", *rows])


def render():
    blocks = (f"### {topic.value}\n\n{table(topic)}" for topic in Topic if topic is not Topic.HAZARD)
    return "\n\n".join([INTRODUCTION, "## Hazards", table(Topic.HAZARD), "## Blocks", *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
