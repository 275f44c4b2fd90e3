table: db.settings
columns:
- name: id
  type: long
  required: true
- name: ts
  type: timestamptz
identifier:
- id
partition_by:
- bucket(4, id) as shard
sort_by:
- id desc
properties:
  tier: gold
files:
  target_size: 64MB
  min_files: 2
  rewrite_old_partitions: true
retention:
  rows:
    column: ts
    keep: 3650d
  snapshots: 3000d
  orphan_files: 3650d
allow:
- mass-expiry
