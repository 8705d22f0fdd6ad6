"""Moves a user's table aside when a later release gives its name to a built-in table or view."""

import logging
from dataclasses import replace

from meterlake.core.errors import LakeError
from meterlake.models import files
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

log = logging.getLogger("meterlake")


def make_way(transaction: Transaction) -> None:
    """Free every name that this release needs. Call it before the built-in tables are declared."""
    _move_raw_tables(transaction)
    _drop_model_tables(transaction)


def _drop_model_tables(transaction: Transaction) -> None:
    """Empty the table of each user model that has a built-in table's name. The build then asks for a new name."""
    built = transaction.base.state.user_tables
    taken = built.keys() & {table.name for table in (*tables.KEPT, *transaction.derived)}
    for name in taken:
        transaction.clear(transaction.tables[name].table)
    transaction.state.user_tables = {name: table for name, table in built.items() if name not in taken}


def _move_raw_tables(transaction: Transaction) -> None:
    """Move each raw table that has a built-in name to `<name>_raw`.

    Raises LakeError if a submitted table has such a name, since that name is part of an interface and cannot change.
    """
    state = transaction.state
    stored = {table.name for table in (*tables.KEPT, *transaction.derived)}
    views = {file.name for file in files.built_in() if file.header.get("kind") == "view"}
    if submitted := state.declared.keys() & (stored | views):
        cause = f"This version of meterlake has a table {min(submitted)} of its own, and so have the lake's submissions"
        remedy = "Go on with the earlier version, or submit that table under another name to a new lake."
        raise LakeError(cause, transaction.store.url(""), f"{remedy} Nothing was changed.")
    for name in sorted((stored | views).intersection(state.raw_tables)):
        old, new_name = transaction.files(transaction.tables[name].table), f"{name}_raw"
        while transaction.is_taken(new_name):
            new_name += "_raw"
        new = replace(old.table, name=new_name)
        transaction.declare(new)
        transaction.apply(transaction.files(new).put(old.read_file(file)) for file in old.files)
        transaction.clear(old.table)
        state.raw_tables = sorted({*state.raw_tables, new_name} - {name})
        if name in views:
            state.retired = sorted({*state.retired, name})
        log.warning("meterlake now has a table %s of its own. The rows that you loaded are in %s", name, new_name)
