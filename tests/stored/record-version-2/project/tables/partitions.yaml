table: db.partitions
columns:
- name: id
  type: long
- name: ts
  type: timestamptz
partition_by:
- hour(ts)
- bucket(4, id) as shard
- truncate(10, id)
format_version: 2
