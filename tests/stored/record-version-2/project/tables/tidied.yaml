table: db.tidied
columns:
- name: id
  type: long
