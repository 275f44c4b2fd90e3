"""Finding and tidying up what a run has left: after a rename, by hand, and in a table with many partitions."""

import fnmatch
import re

from reconciler.hive.work_folder import work_roots
from reconciler.storage.local import LocalStore
from tests.hive.support import local as local_path
from tests.hive.swaps import OLD
from tests.hive.test_retention import DATED, KEEP, ago


def test_a_swap_is_finished_after_a_rename_has_moved_its_work_folder_with_the_table(local, writes):
    hive = local.hive
    (hive.folder / "t").chmod(0o750)
    assert writes.kill(".decision'", local.compact)
    entry = hive.entry()
    entry.tableName = "u"
    hive.client.once("alter_table", hive.db, "t", entry)
    assert local_path(work_roots(hive.entry("u").sd.location)[-1]).is_dir()

    assert (local.finish().status, len(hive.listed("u"))) == (0, 2)

    assert hive.ids("u") == OLD
    hive.assert_tidy("u")


def test_row_expiry_does_not_list_the_tables_folder_for_each_partition(hive, monkeypatch):
    folder = hive.create(columns=DATED, retention=KEEP, allow=["mass-expiry"])
    list_folder, listed, counts = LocalStore.list_folder, [], []
    monkeypatch.setattr(
        LocalStore, "list_folder", lambda self, at, *more: listed.append(local_path(at)) or list_folder(self, at, *more)
    )
    for partitions in (1, 1, 4):
        for number in range(partitions):
            hive.add_partition(str(ago(40 + number)), [number])
        listed.clear()
        hive.apply()
        counts.append(listed.count(folder))
    assert (counts[2], hive.ids()) == (counts[1], [])


def test_the_pattern_that_the_user_is_given_matches_the_new_files_whatever_the_old_ones_were_called(local, writes):
    local.put([4], "sales.parquet")
    with writes.before("sales.parquet', ", lambda: local.delete(["sales.parquet"])):
        text = " ".join(local.compact().text.split())
    (pattern,) = re.findall(r"the new files are (\S+),", text)
    assert local.ids(fnmatch.filter(local.names(), pattern) or ["none"]) == [*OLD, 4]
