"""Moves one partition's files, and then its location, from the staged folder back to its original folder.

Each step reads the journal and both folders again, so it can be repeated after a kill and sees what writers did.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from reconciler.core.errors import ReconcileError
from reconciler.hive.folders import base_name, delete_or_raise, listing, visible_files
from reconciler.hive.partitions import partitions, same_folder
from reconciler.hive.rules.questions import File
from reconciler.hive.staged import journal as journals
from reconciler.hive.staged.claim import Claim
from reconciler.hive.staged.journal import Journal
from reconciler.hive.work_folder import STAGING_FOLDER, own_folder
from reconciler.storage.filesystem import Storage
from reconciler.storage.store import DRAFT_NAME

_ROUNDS = 5
_BOOKKEEPING = re.compile(rf"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|{DRAFT_NAME}")
"""Hidden files that hold no rows. Any other hidden file may be data that a writer has yet to rename."""


@dataclass
class StagedPartition:
    storage: Storage
    claim: Claim
    staged: str
    values: tuple[str, ...]

    def __post_init__(self) -> None:
        found = STAGING_FOLDER.search(self.staged)
        assert found is not None
        self.original, self.work = own_folder(self.staged), self.staged[: found.end()]
        self._folder, self._prefix = self.staged[found.end() :], f"part-{found[1]}-"
        key = hashlib.sha256(self._folder.encode()).hexdigest()[:20]
        self._journal = f"{self.work}/journals/{key}.json"

    def _files(self, folder: str) -> set[File]:
        """List the visible files, named by their paths in `folder`, since Hive writes a UNION into subfolders."""
        found = visible_files(self.storage, folder)
        return {File(each.location.removeprefix(f"{folder}/"), each.size, each.modified_ms) for each in found}

    def _is_ours(self, file: File) -> bool:
        """Whether this compaction wrote the file. The name tells, so that it is known even without the journal."""
        return file.name.startswith(self._prefix)

    def _save(self, journal: Journal) -> None:
        self.claim.check()
        journals.save(self.storage, self._journal, journal)

    def _delete(self, folder: str, names: Iterable[str]) -> None:
        """Delete files, together with the checksum files that Hadoop keeps beside local ones."""
        if locations := {f"{folder}/{name}" for name in names}:
            locations |= {f"{each.rpartition('/')[0]}/.{base_name(each)}.crc" for each in locations}
            present = [each.location for each in self.storage.list_files(folder) if each.location in locations]
            self.claim.check()
            delete_or_raise(self.storage, folder, present)

    def _location(self) -> str | None:
        """Return the partition's current location. If it was renamed while it was staged, find it by its folder."""
        if location := self.claim.location(self.values):
            return location
        for each in partitions(self.claim.metastore, self.claim.check()):
            if same_folder(each.location, self.staged):
                self.values = each.values
                return each.location
        return None

    def _is_staged(self) -> bool:
        return same_folder(self._location(), self.staged)

    def restore(self) -> None:
        if not self._is_staged():
            return
        self._sync()
        stored = self._location() or ""
        if same_folder(stored, self.staged):
            self.claim.point(self.values, stored, own_folder(stored), listing(self.storage, self.original))

    def clear(self) -> None:
        """Empty the staged folder. Files that a late writer has put there are first copied to the original folder."""
        for _ in range(_ROUNDS):
            journal, synced = self._sync()
            if self._is_staged():
                raise ReconcileError(
                    f"a writer has pointed the partition at the compaction's temporary folder {self.staged} again, so "
                    "that folder cannot be removed. Restart that writer"
                )
            if journal.phase != "filling":
                journal.phase = "spent"
                self._save(journal)
            self._delete(self.staged, [file.name for file in synced & self._files(self.staged)])
            if not self._files(self.staged):
                break
        else:
            raise ReconcileError(
                f"a writer keeps adding files to the compaction's temporary folder {self.staged}, so that folder "
                "cannot be removed. Restart that writer"
            )
        rest = [each.location for each in self.storage.list_folder(self.staged)[0]]
        self.claim.check()
        delete_or_raise(self.storage, self.work, [each for each in rest if _BOOKKEEPING.fullmatch(base_name(each))])
        delete_or_raise(self.storage, self.work, [self._journal])

    def _sync(self) -> tuple[Journal, set[File]]:
        """Bring the original folder up to date with the staged one, keeping what writers have done in either.

        Return the journal, and the files that were seen in the staged folder.
        """
        location, staged = self._location(), self._files(self.staged)
        is_staged, ours = same_folder(location, self.staged), set(filter(self._is_ours, staged))
        journal = journals.load(self.storage, self._journal) or self._lost_journal(in_use=is_staged and bool(ours))
        if journal.phase == "filling":
            return journal, staged
        if is_staged and ours and not self._folder_exists(self.original):
            self._stop_for_deleted_folder(journal)
        outputs, added = {file for file in ours if file.name in journal.outputs}, staged - ours
        dropped = self._was_dropped(journal, location)
        # Deletions in the staged folder are repeated in the original only if there is a sign that a writer made them.
        trust_deletions = bool(added) or dropped or (is_staged and self._folder_exists(self.staged))

        if journal.phase == "staged":
            if not trust_deletions and not outputs:
                self._delete(self.original, journal.outputs)
                return journal, staged
            self._leave_staged_phase(journal, ours, outputs, is_staged=is_staged)
        if journal.phase == "copied":
            self._delete(self.original, [file.name for file in self._files(self.original) & set(journal.inputs)])
        self._copy_additions(journal, added)
        if trust_deletions and journal.phase == "copied":
            self._copy_deletions(journal, staged, ours)
        return journal, staged

    def _stop_for_deleted_folder(self, journal: Journal) -> NoReturn:
        journal.phase, journal.carried = "staged", {}
        self._save(journal)
        raise ReconcileError(
            f"{self.original} has been deleted, so {self.staged} holds the only copy of its rows. To keep them, copy "
            f"the files {self._prefix}* from there to the deleted folder. To discard them, create that folder empty, "
            "or let a writer fill it"
        )

    def _was_dropped(self, journal: Journal, location: str | None) -> bool:
        """Whether the partition is a managed one that has been dropped, which deletes its staged files."""
        return not self.claim.live.definition.external and (
            location is None or journal.created not in (None, self.claim.created(self.values))
        )

    def _leave_staged_phase(self, journal: Journal, ours: set[File], outputs: set[File], *, is_staged: bool) -> None:
        if is_staged and self._is_being_restored(journal):
            journal.inputs = []
            self._copy_outputs(journal, ours, proceed=True)
        else:
            self._copy_outputs(journal, outputs, proceed=is_staged or not outputs)

    def _copy_deletions(self, journal: Journal, staged: set[File], ours: set[File]) -> None:
        """Delete from the original folder the files that are gone from the staged one."""
        gone = journal.carried.keys() - map(self._final_name, staged)
        names = {file.name for file in ours}
        stale = self._files(self.original) & {file for file, copy in journal.kept if copy.name not in names}
        self._delete(self.original, [*gone, *(file.name for file in stale)])

    def _folder_exists(self, folder: str) -> bool:
        return self.storage.holds_files(folder) or folder in self.storage.list_folder(folder.rpartition("/")[0])[1]

    def _lost_journal(self, *, in_use: bool) -> Journal:
        """Stand in for a journal that an overwrite or a finished run has removed. Only writers' files matter then."""
        if in_use:
            raise ReconcileError(f"{self._journal} is missing. Finish the compaction by hand, as docs/hive.md says")
        return Journal(self._folder, self.values, "copied")

    def _is_being_restored(self, journal: Journal) -> bool:
        """Whether the user is refilling a deleted original folder: it has none of its old files, and some of ours.

        An overwrite would not have left ours there.
        """
        original, staged = self._files(self.original), {*journal.outputs, *(copy.name for _, copy in journal.kept)}
        old = {*journal.inputs, *(file for file, _ in journal.kept)}
        return original.isdisjoint(old) and any(file.name in staged for file in original)

    def _copy_outputs(self, journal: Journal, outputs: set[File], *, proceed: bool) -> None:
        def intact(copied: Iterable[File] = ()) -> bool:
            original = self._files(self.original)
            sizes = {file.name: file.size for file in original}
            return original >= set(journal.inputs) and all(sizes.get(file.name) == file.size for file in copied)

        if proceed := proceed and intact():
            for file in outputs:
                self._copy_back(file)
        if proceed and intact(outputs):
            journal.carried = dict.fromkeys(journal.outputs, True)
        else:  # the original folder was overwritten, or the partition never left it, so discard the rewrite
            self._delete(self.original, journal.outputs)
            journal.inputs = []
        journal.phase = "copied"
        self._save(journal)

    def _copy_additions(self, journal: Journal, added: set[File]) -> None:
        """Copy writers' new files to the original folder, each only once: if a copy is gone, a writer deleted it."""
        if new := [file for file in added if not journal.carried.get(self._final_name(file))]:
            journal.carried |= dict.fromkeys(map(self._final_name, new), False)
            self._save(journal)
            for file in new:
                self._copy_back(file)
            journal.carried |= dict.fromkeys(map(self._final_name, new), True)
            self._save(journal)

    def _copy_back(self, file: File) -> None:
        self.claim.check()
        self.storage.copy(f"{self.staged}/{file.name}", f"{self.original}/{self._final_name(file)}")

    def _final_name(self, file: File) -> str:
        """Give a writer's file a unique name, because Hive uses names such as 000000_0 in every folder."""
        if self._is_ours(file):
            return file.name
        subfolder, slash, name = file.name.rpartition("/")
        version = hashlib.sha256(f"{file.name}/{file.size}/{file.modified_ms}".encode()).hexdigest()[:12]
        return f"{subfolder}{slash}{self._prefix}{version}-{name[-150:]}"
