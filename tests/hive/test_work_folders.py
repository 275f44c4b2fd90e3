"""Finding what a stopped run has left."""

from reconciler.hive.work_folder import work_roots
from tests.hive.support import local as local_path
from tests.hive.swaps import OLD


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
