table: db.events
columns:
- name: id
  type: long
- name: ts
  type: timestamptz
files:
  target_size: 64MB
  min_files: 2
retention:
  rows:
    column: ts
    keep: 3650d
  snapshots: 3650d
  orphan_files: 3650d
