"""Finds and removes orphan files: load, list, load again, and keep what either load reaches."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from reconciler.catalogs.catalog import Catalog
from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.plan import Done
from reconciler.core.properties import SWEPT_FOLDERS
from reconciler.core.record import require_same_policy
from reconciler.iceberg.commit import Attempt, commit, reload
from reconciler.iceberg.completeness import require_whole_lists
from reconciler.iceberg.foreign_metadata import is_metadata_file
from reconciler.iceberg.manifests.entries import scan
from reconciler.iceberg.manifests.schemas import PATH
from reconciler.iceberg.reach import manifests_of, metadata_files, statistics_files
from reconciler.iceberg.retention.pending import pending_files
from reconciler.iceberg.retention.sweep import sweep
from reconciler.maintenance.orphans import Orphans, OrphansBefore, RemoveOrphans, ownership_verdict
from reconciler.maintenance.rule_context import RuleContext
from reconciler.maintenance.timeline import millis
from reconciler.runtime.job import Job
from reconciler.storage.fetch import MissingMetadata
from reconciler.storage.filesystem import Storage, StoredFile
from reconciler.storage.paths import PathNormalizer
from reconciler.storage.store import DRAFT_NAME

_ATTEMPTS = 3
# As Java Iceberg does, leave hidden files and folders to the tools that made them. A partition folder is not hidden,
# nor is the draft of a file that we were killed while writing.
_NOT_OURS = re.compile(rf"/(?!{DRAFT_NAME}$)[._](?![^/]*=[^/]*/)|^/metadata/version-hint\.text$")


@dataclass
class _Survey:
    storage: Storage
    location: str
    spellings: PathNormalizer
    reached: set[str] = field(default_factory=set)
    """Keys, as in all that follows. Metadata files are not among them."""
    read: set[str] = field(default_factory=set)
    """The manifests and lists whose files are in `reached`, as they are spelled."""
    old: dict[str, StoredFile] = field(default_factory=dict)
    """What was listed, is old enough, and was not reached by then."""

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(f"{self.location}/{folder}" for folder in SWEPT_FOLDERS)

    def add_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        fresh = [snapshot for snapshot in snapshots if snapshot.manifest_list not in self.read]
        manifests = {path: each for path, each in manifests_of(self.storage, fresh).items() if path not in self.read}
        key = self.spellings.key
        self.reached.update(key(row[PATH]) for _, row in scan(self.storage, manifests.values()))
        named = [*manifests, *(snapshot.manifest_list for snapshot in fresh)]
        self.read.update(named)
        self.reached.update(map(key, named))

    def add(self, table: Table) -> None:
        self.add_snapshots(table.metadata.snapshots)
        require_whole_lists(self.storage, table.metadata, table.metadata.snapshots)
        self.reached.update(self.spellings.key(file.location) for file in statistics_files(table.metadata))

    def logged(self, table: Table) -> list[str]:
        return [self.spellings.key(file.location) for file in metadata_files(table.metadata, table.metadata_location)]

    def orphans(self, *tables: Table) -> list[StoredFile]:
        logged = {key for table in tables for key in self.logged(table)}
        return [file for key, file in self.old.items() if key not in self.reached and key not in logged]


def find(catalog: Catalog, table: Table, question: OrphansBefore) -> Orphans:
    for _ in range(_ATTEMPTS):
        try:
            return _find(catalog, table, millis(question.cutoff), millis(question.cutoff + question.keep))
        except Conflict:
            raise
        except ReconcileError as error:
            reason, before, table = str(error), table, reload(catalog, table)
            if not isinstance(error, MissingMetadata) or table.metadata_location == before.metadata_location:
                break  # otherwise, another process may just have expired the snapshot
    return Orphans(unreadable=reason)


def _find(catalog: Catalog, table: Table, cutoff: int, now: int) -> Orphans:
    storage = catalog.storage(table)
    survey = _Survey(storage, table.location().rstrip("/"), PathNormalizer(storage))
    survey.add_snapshots(filter(None, [table.current_snapshot()]))
    unlisted = set(survey.reached)
    survey.add(table)

    unmatched, young = set(survey.reached), {}

    def is_candidate(location: str) -> bool:
        key = survey.spellings.key(location)
        unmatched.discard(key)
        return key not in survey.reached and not _NOT_OURS.search(location[len(survey.location) :])

    for folder in survey.folders:
        for file in storage.find_files(folder, is_candidate):
            key = survey.spellings.key(file.location)
            if file.modified_ms < cutoff:
                survey.old[key] = file
            else:
                young[key] = file

    later = reload(catalog, table)
    survey.add(later)
    unreached = [file for key, file in (survey.old | young).items() if key not in survey.reached]
    pending = pending_files(storage, later, unreached, now)
    waiting = {survey.spellings.key(location): reason for location, reason in pending.items()}
    spared = Counter(waiting[key] for key in waiting.keys() & survey.old.keys() - survey.reached)
    survey.reached.update(waiting)
    found, logged = survey.orphans(table, later), survey.logged(later)
    listed_folders = tuple(storage.resolve(folder) + "/" for folder in survey.folders)
    unmatched |= set(logged) - young.keys() - survey.old.keys()
    return Orphans(
        sizes={file.location: file.size for file in found},
        spared=spared,
        unlisted=tuple(sorted(key for key in unlisted & unmatched if key.startswith(listed_folders))),
        misspelled=_misspelled(found, unmatched),
        log_length=len(later.metadata.metadata_log),
        oldest_logged_is_old=any(key in survey.old for key in logged),
        handle=survey,
    )


def _misspelled(orphans: list[StoredFile], unmatched: set[str]) -> tuple[str, str] | None:
    """An orphan that has the name of a reached file which the listing did not show may be that very file."""

    def name(location: str) -> str:
        return unquote(location.rpartition("/")[2]).casefold()

    by_name = {name(key): key for key in unmatched} if orphans else {}
    return next(((f.location, by_name[name(f.location)]) for f in orphans if name(f.location) in by_name), None)


def run(catalog: Catalog, step: RemoveOrphans, rule_context: RuleContext, job: Job) -> Done:
    table: Table = rule_context.live.handle
    survey: _Survey = rule_context.facts[OrphansBefore(step.cutoff, step.keep)].handle
    # The history is written first, because its commit can push one more metadata file out of the log.
    if table.metadata.format_version <= catalog.limits.max_format_version:
        commit(catalog, table, lambda current: Attempt(), job.stamp, [step.summary])
    table = reload(catalog, table)
    if table.location().rstrip("/") != survey.location:
        raise Conflict("the table's location changed meanwhile")
    survey.add(table)
    require_same_policy(rule_context.live.handle.properties, table.properties)
    # The oldest metadata files go first, so that a kill leaves no gap in the table's history.
    orphans = sorted(survey.orphans(table), key=lambda file: (not is_metadata_file(file.location), file.location))
    files, verdict = {file.location: file.size for file in orphans}, ownership_verdict(step, rule_context)
    return Done(f"orphans: {sweep(survey.storage, files, survey.folders, table.metadata, verdict, job)}")
