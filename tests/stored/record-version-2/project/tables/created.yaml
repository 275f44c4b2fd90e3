table: db.created
columns:
- name: id
  type: long
  required: true
- name: ts
  type: timestamptz
- name: address
  type: struct
  fields:
  - name: city
    type: string
- name: tags
  type: list<string>
- name: labels
  type: map<string, int>
comment: "Gr\xF6\xDFe"
identifier:
- id
partition_by:
- bucket(4, id) as shard
sort_by:
- id desc
properties:
  team: a
files:
  target_size: 64MB
  min_files: 2
  rewrite_old_partitions: true
retention:
  rows:
    column: ts
    keep: 3650d
  snapshots: 3650d
  orphan_files: 3650d
  min_snapshots: 2
allow:
- mass-expiry
