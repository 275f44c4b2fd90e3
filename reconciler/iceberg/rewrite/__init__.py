"""The local engine: streams a table's rows from old data files into new ones, in bounded memory.

compact → runner (commits) → task → source (reader, columns, deletes) → sorting (keys) → writer (output)

`reader` opens files through `parquet` and `batches`. `matching` keeps a file's columns from being erased, and
`verification` checks each task's statistics before its commit.
"""
