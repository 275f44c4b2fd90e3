"""Commits a snapshot that replaces data files, safely beside concurrent writers."""

import contextlib
import secrets
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, AssertRefSnapshotId, SetSnapshotRefUpdate, TableUpdate

from reconciler.catalogs.catalog import Catalog
from reconciler.catalogs.metadata_file import next_timestamp
from reconciler.catalogs.uploads import require_stored
from reconciler.core.errors import Conflict, ReconcileError, UnknownOutcome
from reconciler.core.files import Content, DataFile, Inventory, NewFile
from reconciler.core.history import RunStamp
from reconciler.core.properties import metadata_folder, wap_enabled
from reconciler.core.record import require_same_policy
from reconciler.iceberg.commit import Attempt, commit, reload
from reconciler.iceberg.completeness import require_whole_lists
from reconciler.iceberg.manifests.inventory import Manifests, live_files, load_manifests
from reconciler.iceberg.manifests.lists import encode_list, read_list
from reconciler.iceberg.manifests.writer import ManifestWriter, as_data_file
from reconciler.iceberg.policy_check import roll_back_if_policy_changed
from reconciler.iceberg.timeline import ENGINE, timeline
from reconciler.maintenance.compaction.deletes import DeleteIndex, dangling, place
from reconciler.storage.deletion import Ownership, delete_files
from reconciler.storage.fetch import MissingMetadata


@dataclass(frozen=True, slots=True)
class Rewrite:
    read: Inventory
    """The data and delete files of the snapshot from which `added` was written."""
    removed: Sequence[DataFile] = ()
    """Data files of `read`. Delete files are removed automatically, once they apply to no data file."""
    added: Sequence[NewFile] = ()
    operation: Literal["replace", "overwrite", "delete"] = "replace"
    """`replace` keeps every row. `delete` removes whole files, so concurrent deletes on them are no conflict."""
    branches: tuple[str, ...] = (MAIN_BRANCH,)
    """The branches that get the new snapshot. They must all point at the same snapshot."""
    summaries: Callable[[Table], Sequence[Mapping[str, str]]] | None = None
    """For a rewrite with no files: returns the extra summary entries of each snapshot to add. It is called on each
    attempt, with the table that the attempt builds on."""


def commit_rewrite(catalog: Catalog, table: Table, rewrite: Rewrite, stamp: RunStamp, steps: Sequence[str]) -> Table:
    """Commit the rewrite, and return the table afterwards. Raise `Conflict` if another commit has invalidated it.

    After any error except `UnknownOutcome`, the caller deletes the files in `rewrite.added`.
    """
    producer = _SnapshotProducer(catalog, table, rewrite)
    require_stored(catalog.storage(table), {new.path: new.size for new in rewrite.added})
    # Writing the files may have taken long, and a REST catalog would not tell us of a new branch or a new policy.
    current = reload(catalog, table) if rewrite.added else table
    require_same_policy(table.properties, current.properties)
    try:
        committed = commit(catalog, current, producer.build, stamp, steps)
    except UnknownOutcome:
        raise
    except Exception:
        producer.discard_all_but(None)
        raise
    producer.finish(committed)
    if rewrite.operation != "replace":
        roll_back_if_policy_changed(catalog, table, committed, producer.snapshot_ids, stamp)
    return committed


@dataclass(slots=True)
class _AttemptFiles:
    snapshot_id: int
    files: dict[str, int]
    """The size of each manifest and manifest list that was written."""
    manifests: Manifests


class _SnapshotProducer:
    def __init__(self, catalog: Catalog, table: Table, rewrite: Rewrite) -> None:
        self._catalog, self._rewrite = catalog, rewrite
        self._storage = catalog.storage(table)
        self._folder = metadata_folder(table.location(), table.properties)
        # Shared by all the commits from one inventory, so that each decodes only what other writers have added.
        self._known: Manifests = {} if rewrite.read.handle is None else rewrite.read.handle
        self._attempts: list[_AttemptFiles] = []
        self._known_audits = _pending_audits(table)

    @property
    def snapshot_ids(self) -> list[int]:
        return [each.snapshot_id for each in self._attempts]

    def build(self, table: Table) -> Attempt:
        metadata, rewrite, branches = table.metadata, self._rewrite, self._branches(table)
        parent = table.current_snapshot() if MAIN_BRANCH in branches else table.snapshot_by_name(branches[0])
        summaries = rewrite.summaries(table) if rewrite.summaries else [{}]
        if metadata.format_version > 2:
            raise ReconcileError("rewriting files of a format 3 table would lose its row lineage: use Spark for this")
        if parent is None or not {new.spec_id for new in rewrite.added} <= metadata.specs().keys():
            raise Conflict("the table's snapshot or partition spec was removed meanwhile")
        current = self._load(table, parent)
        added = [as_data_file(new, rewrite.read.sequence) for new in rewrite.added]
        removed = _files_to_remove(rewrite, added, current)
        paths = {file.path for file in removed}

        attempt = _AttemptFiles(secrets.randbits(63), {}, {})
        self._attempts.append(attempt)
        sequence = metadata.next_sequence_number()
        name = uuid.uuid4()

        def save(content: bytes, file_name: str = "") -> str:
            location = f"{self._folder.rstrip('/')}/{file_name or f'{name}-m{len(attempt.files)}.avro'}"
            attempt.files[location] = len(content)
            self._storage.write(location, content)
            return location

        writer = ManifestWriter(metadata, attempt.snapshot_id, sequence, save)
        # With the sequence number of the snapshot that was read, an equality delete made since then still applies.
        writer.add(rewrite.added, rewrite.read.sequence)
        untouched = _carry_over(writer, current, paths)
        attempt.manifests = writer.close() | untouched

        summary = _summary(added, removed, attempt.manifests) | ENGINE
        time = next_timestamp(metadata, parent.snapshot_id)
        updates: list[TableUpdate] = []
        head = parent.snapshot_id
        for number, entries in enumerate(summaries):
            id_ = secrets.randbits(63) if number else attempt.snapshot_id
            list_name = f"snap-{id_}-{len(self._attempts)}-{name}.avro"
            snapshot = Snapshot.model_validate(
                {
                    "snapshot-id": id_,
                    "parent-snapshot-id": head,
                    "sequence-number": sequence + number if metadata.format_version > 1 else sequence,
                    "timestamp-ms": time,
                    "manifest-list": f"{self._folder.rstrip('/')}/{list_name}",
                    "summary": Summary(Operation(rewrite.operation), **summary, **entries),
                    "schema-id": metadata.current_schema_id,
                }
            )
            save(encode_list(metadata.format_version, snapshot, list(attempt.manifests)), list_name)
            updates.append(AddSnapshotUpdate(snapshot=snapshot))
            head, summary = id_, {key: value for key, value in summary.items() if key.startswith("total-")} | ENGINE
        require_stored(self._storage, attempt.files)
        for branch in branches:
            settings = metadata.refs[branch].model_dump() if branch in metadata.refs else {}
            moved = {"ref-name": branch, "type": SnapshotRefType.BRANCH, "snapshot-id": head}
            updates.append(SetSnapshotRefUpdate.model_validate(settings | moved))
        return Attempt([AssertRefSnapshotId(ref=each, snapshot_id=parent.snapshot_id) for each in branches], updates)

    def _branches(self, table: Table) -> tuple[str, ...]:
        """Return the branches to move. Raise `Conflict` if moving main would make new audit work unpublishable."""
        branches = self._rewrite.branches
        if MAIN_BRANCH in branches and (begun := _pending_audits(table) - self._known_audits):
            raise Conflict(f"{min(begun)} has been written meanwhile, and waits to be published")
        if branches == (MAIN_BRANCH,) and self._rewrite.operation == "replace" and wap_enabled(table.properties):
            # An audit branch at main's snapshot moves with main. Its rows stay the same, and it can still be published.
            return tuple(timeline(table.metadata).branches_at_main()) or branches
        return branches

    def _load(self, table: Table, parent: Snapshot) -> Manifests:
        try:
            current = load_manifests(self._storage, table, read_list(self._storage, parent), self._known)
        except MissingMetadata as error:
            if reload(self._catalog, table).snapshot_by_id(parent.snapshot_id) is None:
                raise Conflict("the snapshot that was read has expired meanwhile") from error
            raise
        require_whole_lists(self._storage, table.metadata, [parent])
        self._known.update(current)
        return current

    def finish(self, table: Table) -> None:
        landed = next((each for each in self._attempts if table.snapshot_by_id(each.snapshot_id)), None)
        if landed:  # otherwise it has expired already, and its manifests may live on in later snapshots
            self._known.clear()
            self._known.update(landed.manifests)
            self.discard_all_but(landed)

    def discard_all_but(self, landed: _AttemptFiles | None) -> None:
        """Delete the manifests and lists of failed attempts. Any that cannot be deleted become orphan files.

        `gc.enabled` does not apply, because no snapshot has ever referenced them.
        """
        files = [location for each in self._attempts if each is not landed for location in each.files]
        if files:
            with contextlib.suppress(OSError, ReconcileError):
                delete_files(self._storage, files, Ownership.of_uncommitted(self._folder))


def _pending_audits(table: Table) -> set[str]:
    """Name the write-audit-publish work that could no longer be published after another commit to main."""
    return {each.name for each in timeline(table.metadata).unpublished() if each.holds_main}


def _files_to_remove(rewrite: Rewrite, added: list[DataFile], current: Manifests) -> list[DataFile]:
    """Validate the rewrite against `current`. Return its inputs, and the delete files that will apply to nothing."""
    paths = {file.path for file in rewrite.removed}
    removed = _still_live(rewrite.removed, paths, current)
    deletes = live_files(current, deletes=True)
    if rewrite.operation != "delete":
        _check_deletes(rewrite, added, deletes)
    if deletes:
        left = [file for file in live_files(current, deletes=False) if file.path not in paths]
        removed += dangling(Inventory(data=(*left, *added), deletes=deletes))
    return removed


def _carry_over(writer: ManifestWriter, current: Manifests, removed: set[str]) -> Manifests:
    """Rewrite the manifests that hold a removed file, or lack the counts that format 2 requires. Return the others."""
    untouched = {}
    for listed, manifest in current.items():
        uncounted = None in (listed.added_rows_count, listed.added_files_count, listed.added_snapshot_id)
        if removed.isdisjoint(manifest.paths) and not (uncounted and writer.metadata.format_version > 1):
            untouched[listed] = manifest
        else:
            writer.carry(listed, manifest, removed)
    return untouched


def _still_live(inputs: Sequence[DataFile], paths: set[str], current: Manifests) -> list[DataFile]:
    found = [
        file
        for manifest in current.values()
        if not paths.isdisjoint(manifest.paths)
        for file in manifest.files
        if file.path in paths
    ]
    expected, live = (Counter((file.path, file.sequence) for file in files) for files in (inputs, found))
    if gone := expected - live:
        raise Conflict(f"another writer removed {next(iter(gone))[0]} meanwhile")
    if twice := live - expected:
        raise ReconcileError(
            f"the table lists {next(iter(twice))[0]} more than once, so its rows count more than once: "
            "remove the duplicate with the tool that added it"
        )
    return found


def _check_deletes(rewrite: Rewrite, added: list[DataFile], now: Sequence[DataFile]) -> None:
    """Raise `Conflict` if the deletes that apply to the rewritten rows have changed since those were read.

    This compares the delete files then and now, not the history, so rollbacks and expired snapshots hide nothing.
    """
    before, after = ({(each.path, each.sequence): each for each in files} for files in (rewrite.read.deletes, now))
    if before.keys() == after.keys():
        return
    undone = DeleteIndex(before[key] for key in before.keys() - after.keys())
    fresh = DeleteIndex(after[key] for key in after.keys() - before.keys())
    inputs, outputs = ({place(file) for file in files} for files in (rewrite.removed, added))
    moved = not outputs <= inputs or len({spec_id for spec_id, _ in inputs}) > 1
    for file in rewrite.removed:
        if undone.for_file(file):
            raise Conflict(f"deletes on {file.path} were rolled back or rewritten meanwhile")
    for file in (*rewrite.removed, *(added if moved else ())):
        for delete in fresh.for_file(file):
            follows_rows = delete.content == Content.EQUALITY_DELETES and delete.sequence > rewrite.read.sequence
            if not follows_rows or (moved and not delete.is_global):
                raise Conflict(f"another writer deleted rows of {file.path} meanwhile")


def _tally(files: Sequence[DataFile]) -> dict[str, int]:
    data, positions, equalities = ([file for file in files if file.content is content] for content in Content)
    return {
        "data-files": len(data),
        "records": sum([file.rows for file in data]),
        "files-size": sum([file.size for file in files]),
        "delete-files": len(positions) + len(equalities),
        "position-deletes": sum(file.rows for file in positions),
        "equality-deletes": sum(file.rows for file in equalities),
        "position-delete-files": len(positions),
        "equality-delete-files": len(equalities),
    }


def _summary(added: list[DataFile], removed: list[DataFile], manifests: Manifests) -> dict[str, str]:
    """Build the snapshot's summary. Totals are counted afresh, so they are right even if the parent has none."""
    summary = {f"added-{key}": number for key, number in _tally(added).items() if number}
    for key, number in _tally(removed).items():
        if number:
            summary[f"{'deleted' if key in ('data-files', 'records') else 'removed'}-{key}"] = number
    summary["changed-partition-count"] = len({place(file) for file in added + removed})
    data = live_files(manifests, deletes=False)
    totals = _tally(live_files(manifests, deletes=True))
    totals["data-files"], totals["records"] = len(data), sum([file.rows for file in data])
    totals["files-size"] += sum([file.size for file in data])
    summary |= {f"total-{key}": number for key, number in totals.items() if not key.endswith("-delete-files")}
    return {key: str(number) for key, number in summary.items()}
