"""Plans the creation, alteration, renaming and dropping of tables. The rules do no I/O and read no clock."""
