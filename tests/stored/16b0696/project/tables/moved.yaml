table: db.renamed
renamed_from: db.moved
columns:
- name: id
  type: long
