"""SQL models: reading their files, ordering them, and running them in DuckDB."""
