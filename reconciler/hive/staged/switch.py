"""Moves one partition's files, and then its location, from the staged folder back to its original folder.

Each step reads the journal and both folders again, so it can be repeated after a kill and sees what writers did.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from reconciler.core.errors import ReconcileError
from reconciler.hive.folders import base_name, delete_or_raise, listing, visible_files
from reconciler.hive.partitions import partitions, same_folder
from reconciler.hive.rules.questions import File
from reconciler.hive.staged import journal as journals
from reconciler.hive.staged.claim import Claim
from reconciler.hive.staged.journal import Journal
from reconciler.hive.work_folder import WORK, home_of
from reconciler.storage.filesystem import Storage
from reconciler.storage.store import DRAFT_NAME

_ROUNDS = 5
_MARK = re.compile(rf"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|{DRAFT_NAME}")
"""Hidden files that hold no rows. Any other hidden file may be data that a writer has yet to rename."""


@dataclass
class Switch:
    storage: Storage
    claim: Claim
    staged: str
    values: tuple[str, ...]

    def __post_init__(self) -> None:
        found = WORK.search(self.staged)
        assert found is not None
        self.home, self.work = home_of(self.staged), self.staged[: found.end()]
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
        if doomed := {f"{folder}/{name}" for name in names}:
            doomed |= {f"{each.rpartition('/')[0]}/.{base_name(each)}.crc" for each in doomed}
            present = [each.location for each in self.storage.list_files(folder) if each.location in doomed]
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

    def _is_away(self) -> bool:
        return same_folder(self._location(), self.staged)

    def bring_home(self) -> None:
        if not self._is_away():
            return
        self._mirror()
        stored = self._location() or ""
        if same_folder(stored, self.staged):
            self.claim.point(self.values, stored, home_of(stored), listing(self.storage, self.home))

    def clear(self) -> None:
        """Empty the staged folder. Files that a late writer has put there are first copied to the original folder."""
        for _ in range(_ROUNDS):
            journal, settled = self._mirror()
            if self._is_away():
                raise ReconcileError(f"a writer has pointed the partition at {self.staged} again")
            if journal.phase != "filling":
                journal.phase = "spent"
                self._save(journal)
            self._delete(self.staged, [file.name for file in settled & self._files(self.staged)])
            if not self._files(self.staged):
                break
        else:
            raise ReconcileError(f"a writer keeps adding files to {self.staged}. Restart that writer")
        rest = [each.location for each in self.storage.list_folder(self.staged)[0]]
        self.claim.check()
        delete_or_raise(self.storage, self.work, [each for each in rest if _MARK.fullmatch(base_name(each))])
        delete_or_raise(self.storage, self.work, [self._journal])

    def _mirror(self) -> tuple[Journal, set[File]]:
        """Bring the original folder up to date with the staged one, keeping what writers have done in either.

        Return the journal, and the files that were seen in the staged folder.
        """
        location, staged = self._location(), self._files(self.staged)
        away, ours = same_folder(location, self.staged), set(filter(self._is_ours, staged))
        journal = journals.load(self.storage, self._journal) or self._lost_journal(in_use=away and bool(ours))
        if journal.phase == "filling":
            return journal, staged
        if away and ours and not self._stands(self.home):
            journal.phase, journal.carried = "staged", {}
            self._save(journal)
            raise ReconcileError(
                f"{self.home} has been deleted, so {self.staged} holds the only copy of its rows. To keep them, copy "
                f"the files {self._prefix}* from there to the deleted folder. To discard them, create that folder "
                "empty, or let a writer fill it"
            )
        outputs, added = {file for file in ours if file.name in journal.outputs}, staged - ours
        dropped = not self.claim.live.definition.external and (
            location is None or journal.created not in (None, self.claim.created(self.values))
        )
        # A file that is gone from the staged folder is deleted from the original only if a writer has deleted it.
        trusted = bool(added) or dropped or (away and self._stands(self.staged))

        if journal.phase == "staged":
            if not trusted and not outputs:
                self._delete(self.home, journal.outputs)
                return journal, staged
            if away and self._is_being_restored(journal):
                journal.inputs = []
                self._copy_outputs(journal, ours, go_on=True)
            else:
                self._copy_outputs(journal, outputs, go_on=away or not outputs)
        if journal.phase == "copied":
            self._delete(self.home, [file.name for file in self._files(self.home) & set(journal.inputs)])
        self._carry(journal, added)
        if trusted and journal.phase == "copied":
            gone = journal.carried.keys() - map(self._name_at_home, staged)
            names = {file.name for file in ours}
            stale = self._files(self.home) & {file for file, copy in journal.kept if copy.name not in names}
            self._delete(self.home, [*gone, *(file.name for file in stale)])
        return journal, staged

    def _stands(self, folder: str) -> bool:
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
        home, staged = self._files(self.home), {*journal.outputs, *(copy.name for _, copy in journal.kept)}
        old = {*journal.inputs, *(file for file, _ in journal.kept)}
        return home.isdisjoint(old) and any(file.name in staged for file in home)

    def _copy_outputs(self, journal: Journal, outputs: set[File], *, go_on: bool) -> None:
        def intact(copied: Iterable[File] = ()) -> bool:
            home = self._files(self.home)
            sizes = {file.name: file.size for file in home}
            return home >= set(journal.inputs) and all(sizes.get(file.name) == file.size for file in copied)

        if go_on := go_on and intact():
            for file in outputs:
                self._copy_home(file)
        if go_on and intact(outputs):
            journal.carried = dict.fromkeys(journal.outputs, True)
        else:  # the original folder was overwritten, or the partition never left it, so discard the rewrite
            self._delete(self.home, journal.outputs)
            journal.inputs = []
        journal.phase = "copied"
        self._save(journal)

    def _carry(self, journal: Journal, added: set[File]) -> None:
        """Copy writers' new files to the original folder, each only once: if a copy is gone, a writer deleted it."""
        if new := [file for file in added if not journal.carried.get(self._name_at_home(file))]:
            journal.carried |= dict.fromkeys(map(self._name_at_home, new), False)
            self._save(journal)
            for file in new:
                self._copy_home(file)
            journal.carried |= dict.fromkeys(map(self._name_at_home, new), True)
            self._save(journal)

    def _copy_home(self, file: File) -> None:
        self.claim.check()
        self.storage.copy(f"{self.staged}/{file.name}", f"{self.home}/{self._name_at_home(file)}")

    def _name_at_home(self, file: File) -> str:
        return file.name if self._is_ours(file) else self._own_name(file)

    def _own_name(self, file: File) -> str:
        """Give a writer's file a unique name, because Hive uses names such as 000000_0 in every folder."""
        subfolder, slash, name = file.name.rpartition("/")
        version = hashlib.sha256(f"{file.name}/{file.size}/{file.modified_ms}".encode()).hexdigest()[:12]
        return f"{subfolder}{slash}{self._prefix}{version}-{name[-150:]}"
