table: db.empty
columns:
- name: b
  type: int
  required: true
dropped_columns:
- a
