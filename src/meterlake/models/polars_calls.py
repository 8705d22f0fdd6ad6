"""Hands a model's inputs to Polars, and calls the model's function."""

import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import cache

import polars as pl
from polars.io.plugins import register_io_source

from meterlake.models.polars_process import Call
from meterlake.storage.views.catalog import identifier


class PolarsInputs:
    def __init__(self, answer: Callable[[str], pl.DataFrame]) -> None:
        """`answer` runs a query over the model's inputs."""
        self._answer = answer
        self._lock = threading.Lock()
        """Polars asks from its own threads, and a connection runs one query at a time."""

    def _fetch(self, query: str) -> pl.DataFrame:
        with self._lock:
            return self._answer(query)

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


def run(call: Call, answer: Callable[[str], pl.DataFrame]) -> pl.DataFrame:
    """The model's result. `answer` runs a query over its inputs."""
    model, inputs = call.model, PolarsInputs(answer)
    name = f"meterlake_model_{model.name}"
    spec = importlib.util.spec_from_loader(name, None)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    frames = [inputs.on_demand(table) if table in call.large else inputs.whole(table) for table in model.inputs]
    try:
        exec(compile(model.sql, model.place, "exec"), vars(module))
        functions = {key.lower(): value for key, value in vars(module).items()}
        function = functions.get(model.name) or functions["model"]
        keywords = {"since": call.since} if "since" in inspect.getfullargspec(function).kwonlyargs else {}
        return function(*frames, **keywords).lazy().collect()
    except (Exception, SystemExit, pl.exceptions.PanicException) as error:
        walked = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in walked if frame.f_code.co_filename == model.place]
        raise model.error(
            f"It raised {type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {str(error)[:500]}"
        ) from error
