"""Hands a model's inputs to Polars."""

import threading
from collections.abc import Iterator
from functools import cache

import duckdb
import polars as pl
from polars.io.plugins import register_io_source

from meterlake.storage.catalog import identifier


class PolarsInputs:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        """Polars asks from its own threads, and a connection runs one query at a time."""

    def _fetch(self, query: str) -> pl.DataFrame:
        with self._lock:
            return pl.DataFrame(self._connection.sql(query).to_arrow_table())

    def whole(self, name: str) -> pl.LazyFrame:
        return self._fetch(f"FROM {identifier(name)}").lazy()

    def on_demand(self, name: str) -> pl.LazyFrame:
        """Only the columns that the model's query comes to need are read, at the price of planning twice."""
        fetch = cache(self._fetch)

        def scan(
            columns: list[str] | None, predicate: pl.Expr | None, most_rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            rows = fetch(f"SELECT {', '.join(map(identifier, columns or ())) or '*'} FROM {identifier(name)}")
            rows = rows if most_rows is None else rows.head(most_rows)
            yield rows if predicate is None else rows.filter(predicate)

        return register_io_source(scan, schema=fetch(f"FROM {identifier(name)} LIMIT 0").schema)
