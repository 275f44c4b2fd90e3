"""Brings home a partition that the first release pointed at an empty folder, and that the policy now keeps."""

import hashlib

from reconciler.catalogs.metastore import Metastore
from reconciler.core.names import TableName
from reconciler.hive.folders import delete_or_raise, visible_files
from reconciler.hive.partitions import point_partition
from reconciler.hive.rules.questions import Partition
from reconciler.storage.deletion import remove_empty_folders
from reconciler.storage.filesystem import Storage


def bring_back(metastore: Metastore, storage: Storage, name: TableName, partition: Partition) -> str:
    """Point a half-expired partition back at its own folder, or drop it if no file is left. Return a message.

    Files that writers have added to the empty folder since the expiry began are moved along with it.
    """
    empty, home = partition.location, partition.home
    inserted = [file.location for file in visible_files(storage, empty)]
    for location in inserted:  # the prefix keeps it from replacing a file, since Hive reuses names
        path = location.removeprefix(f"{empty}/")
        prefix = hashlib.sha256(path.encode()).hexdigest()[:12]
        storage.copy(location, f"{home}/{prefix}-{path.rpartition('/')[2]}")
    if any(visible_files(storage, home)):
        point_partition(metastore, name, partition.values, empty, home)
        message = f"{partition.label} shows the files that its stopped expiry had not yet deleted"
    else:
        metastore.once("drop_partition", *name, list(partition.values), False)
        message = f"dropped {partition.label}, whose files a stopped expiry had already deleted"
    delete_or_raise(storage, empty, [*inserted, f"{empty}/_empty"])
    remove_empty_folders(storage, empty.rpartition("/")[0])
    return message
