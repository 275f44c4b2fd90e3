table: db.columns
columns:
- name: n
  type: long
  comment: A count
- name: id
  type: long
  required: true
- name: title
  type: string
  renamed_from: name
- name: address
  type: struct
  fields:
  - name: city
    type: string
- name: tags
  type: list<string>
- name: labels
  type: map<string, int>
- name: added
  type: decimal(9,2)
dropped_columns:
- old
sort_by:
- id desc
comment: Changed
