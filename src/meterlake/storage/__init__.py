"""Stores a lake's tables as Parquet files, and commits changes to them atomically.

A commit takes this path:

- `lake.Lake.locked` takes the writer's lock and gives the newest `log.Snapshot`.
- A `transaction.Transaction` stages changes to that snapshot. It reads and writes data files through `table_files` and
  `parquet`. `shards` runs a step on each range of meters, and `draft` holds a worker's changes in memory.
- `lake.Lake.publish` syncs the new files and writes one record to the `log`. Writing that record is the commit.
- `views` then brings the Delta logs, the plain Parquet folders and the DuckDB catalog up to date.

The subpackages are:

- `tables`: the definitions of the built-in tables, made of the types in `schema`.
- `stores`: the folder or S3 bucket that holds the lake's files.
- `views`: what other programs read a published version through.
- `transfer`: the folders and servers outside the lake that sources and exports use.
"""
