import random
import re
from dataclasses import replace

import pytest

from reconciler.core.time_format import check_time_format
from reconciler.core.types import Primitive
from reconciler.maintenance.markers import read_markers
from reconciler.maintenance.snapshots.expiry import ExpiryLimits, markers_to_repeat, select
from reconciler.maintenance.timeline import Ref, SnapshotInfo, Timeline


@pytest.mark.parametrize(
    ("format_", "type_", "message"),
    [
        ("YYYYMMDD", "string", "has YYYY: use yyyy"),
        ("yyyy-mm-dd", "string", "MM (month)"),
        ("%Y%m%d", "string", "has Y: use yyyy"),
        ("MMdd", "string", "must hold the year"),
        ("yyyy'T", "string", "not closed"),
        ("millis", "long", "epoch_millis"),
        ("yyyy-MM-dd", "long", "digits alone"),
        ("ddMMyyyy", "int", "year first"),
        ("epoch_millis", "int", "too small"),
        ("yyyyMMddHHmm", "int", "too small"),
        ("yyyyMMdd", "date", "needs no format"),
        ("epoch_seconds", "double", "this one is double"),
    ],
)
def test_a_format_that_cannot_work_is_explained(format_, type_, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        check_time_format(format_, Primitive(type_))


SINKS = [(job, operator) for job in "ab" for operator in "xy"]


def random_markers(rng, time):
    if rng.random() > 0.2:
        return ()
    job, operator = rng.choice(SINKS)
    summary = {"flink.job-id": job, "flink.max-committed-checkpoint-id": str(time)}
    return read_markers(summary | rng.choice([{}, *[{"flink.operator-id": operator}] * 3]), time)


def checkpoints(timeline, ref):
    """What each of Flink's sinks finds."""
    line = [dict(marker.entries) for id_ in timeline.ancestors(ref.head) for marker in timeline.snapshots[id_].markers]
    return [
        next((s for s in line if s["flink.job-id"] == job and s.get("flink.operator-id", sink) == sink), None)
        for job, sink in SINKS
    ]


def with_copies(timeline, repeats, now):
    snapshots, refs, log = dict(timeline.snapshots), {ref.name: ref for ref in timeline.refs}, timeline.log
    for branches, markers in repeats.items():
        head = refs[branches[0]].head
        for marker in markers:
            id_ = max(snapshots) + 1
            snapshots[id_], head = SnapshotInfo(head, now, read_markers(marker.summary(), now, is_copy=True)), id_
        refs |= {name: replace(refs[name], head=head) for name in branches}
        log += ((now, head),) * ("main" in branches)
    return Timeline(snapshots, tuple(refs.values()), log)


def random_timeline(rng):
    snapshots, heads, log = {0: SnapshotInfo(None, 0)}, {"main": 0}, [(0, 0)]
    for time in range(1, 30):
        branch = rng.choice(["main", "main", "main", "work", "staged"])
        if rng.random() < 0.15:
            heads[branch] = rng.choice(list(snapshots))
        else:
            snapshots[time] = SnapshotInfo(heads.get(branch, heads["main"]), time, random_markers(rng, time))
            heads[branch] = time
        if branch == "main":
            log.append((time, heads["main"]))
    own = {"max_ref_age": rng.choice([None, 5]), "max_snapshot_age": rng.choice([None, 2, 25])}
    refs = (
        Ref("main", heads["main"]),
        Ref("work", heads.get("work", 0), **own),
        Ref("tag", rng.choice(list(snapshots)), is_branch=False, max_ref_age=rng.choice([None, 15])),
    )
    return Timeline(snapshots, refs, tuple(log))


@pytest.mark.parametrize("repeating", [True, False])
def test_the_window_and_every_marker_stay_reachable_and_a_second_run_does_nothing(repeating):
    rng = random.Random(0)
    for _ in range(1000):
        before, limits = random_timeline(rng), ExpiryLimits(30, rng.randrange(1, 30), rng.randrange(1, 4))
        repeats = markers_to_repeat(before, limits) if repeating else {}
        timeline = with_copies(before, repeats, limits.as_of)
        expiry = select(timeline, limits)
        assert expiry == select(before, limits, repeats)
        kept = {id_: version for id_, version in timeline.snapshots.items() if id_ not in expiry.snapshots}
        gap = max((at + 1 for at, (_, id_) in enumerate(timeline.log) if id_ not in kept), default=0)
        after = Timeline(kept, tuple(ref for ref in timeline.refs if ref not in expiry.refs), timeline.log[gap:])

        assert after.log[0][0] <= limits.as_of - limits.max_snapshot_age
        assert all(ref.head in kept for ref in after.refs)
        assert set(list(before.ancestors(before.main.head))[: limits.min_snapshots]) <= kept.keys()
        old = {ref.name: ref for ref in before.refs}
        assert all(checkpoints(after, ref) == checkpoints(before, old[ref.name]) for ref in after.branches)
        reached = {id_ for ref in after.refs for id_ in after.ancestors(ref.head)}
        assert all(kept.keys() & set(timeline.ancestors(ref.head)) <= reached for ref in after.branches)
        assert not (repeating and markers_to_repeat(after, limits))
        assert not select(after, limits)
