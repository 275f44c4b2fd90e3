"""The local engine: streams a table's rows from old data files into new ones, in bounded memory.

`compact` selects groups of files, `runner` runs a `task` for each, and `commits` commits the finished tasks. A task
reads live rows from `source` (`reader`, `columns`, `deletes`), sorts them (`sorting`, `keys`) and writes them
(`writer`, `output`).

`reader` opens files through `parquet` and `batches`. `matching` stops a rewrite that would erase a column, and
`verification` checks each task's statistics before its commit.
"""
