table: db.adopted
columns:
- name: id
  type: long
files:
  target_size: 64MB
  min_files: 2
