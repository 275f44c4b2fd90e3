"""What a one-hour query scans before and after a table moves from days to hours."""

from datetime import UTC, datetime, timedelta

from benchmarks.measure import measure
from benchmarks.report import Report
from benchmarks.suites.compaction import events
from benchmarks.suites.compaction.tables import NAME
from reconciler.core.units import count, show_size


def day_to_hour(built, target):
    lake = built.lake("reconcile", {})
    start = datetime.fromtimestamp(events.FIRST_DAY * 86_400, UTC) + timedelta(hours=12)
    query = f"ts >= '{start.isoformat()}' and ts < '{(start + timedelta(hours=1)).isoformat()}'"

    def scanned():
        return [task.file.file_size_in_bytes for task in lake.table(NAME).scan(query).plan_files()]

    before = scanned()
    lake.declare(
        {
            "table": NAME,
            "columns": [{"name": name, "type": str(type_)} for name, type_ in events.COLUMNS.items()],
            "partition_by": ["hour(ts)"],
            "files": {"target_size": f"{target}B", "rewrite_old_partitions": True},
        }
    )
    result = measure(lake.command("apply", "--yes"))
    lake.assert_converged()
    files, after = built.live_files(lake), scanned()
    built.verify("reconcile", files)

    report = Report(built.workload.title.format(built.workload.files), "reconcile")
    report.add("reconcile", result, count(len(files), "file"))
    scans = [f"{show_size(sum(sizes))} in {count(len(sizes), 'file')}" for sizes in (before, after)]
    gain = sum(before) / sum(after)
    report.goal(f"a one-hour query scans {gain:.1f} times less: {scans[0]} before, {scans[1]} after", gain > 1)
    return report
