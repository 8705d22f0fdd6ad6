"""Shows a published version to other programs: as a DuckDB catalog, as Delta tables and as plain folders."""
