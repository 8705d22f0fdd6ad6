"""The code location that `meterlake ui` loads. METERLAKE_PROJECT names the project folder."""

import os

import dagster as dg

from meterlake_dagster import definitions_for

defs = dg.Definitions.merge(
    definitions_for(os.environ.get("METERLAKE_PROJECT", "."), os.environ.get("METERLAKE_NOW")),
    dg.Definitions(executor=dg.in_process_executor),
)
