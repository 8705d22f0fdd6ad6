"""Removes a departed tenant's name and address from the lake, its versions and its archive. No amount changes.

Each step is atomic, and the archive's old records go last, so running the command again finishes one that was cut off.
"""

import getpass
from collections.abc import Iterable, Iterator
from dataclasses import replace

from meterlake.accounting.records import UNALLOCATED, Tenant
from meterlake.core.clock import FOREVER
from meterlake.core.commands import offer
from meterlake.core.errors import LakeError, UsageError, suggest
from meterlake.core.results import Result
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import answering_to
from meterlake.models.session import Session
from meterlake.operations.forgetting import search, traces
from meterlake.operations.forgetting.traces import PROSE, Traces
from meterlake.operations.invoicing.addressees import draft_mark
from meterlake.operations.maintenance import expiry
from meterlake.operations.workspace import Workspace
from meterlake.pipeline.writer import Writer
from meterlake.registry.addresses import Addresses
from meterlake.storage import archive_records, log, parquet, tables
from meterlake.storage.archive_records import Kept, Records
from meterlake.storage.lake import head_of
from meterlake.storage.log import Snapshot, Stored
from meterlake.storage.schema import DataFile
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_NAMED = (tables.FORMULAS.name, tables.ISSUED_INVOICES.name)
_UNBILLED = """
SELECT min(period) AS period FROM statements
WHERE building = ? AND tenant_sign = ? AND NOT closed AND amount <> 0 AND period >= (
    SELECT coalesce(min(period), '') FROM closed_periods
)"""


def _named_rows(store: ObjectStore, records: Records) -> Iterator[Kept]:
    """The formulas and invoices of every kept version, and every row of the archive."""
    seen: set[DataFile] = set()
    for snapshot in (*log.history(store, log.starts(store)[0]), *(pinned for pinned, _ in log.pinned(store))):
        for stored in filter(None, map(snapshot.tables.get, _NAMED)):
            files = TableFiles(store, stored.table, Calendar(snapshot.state.timezone), tuple(set(stored.files) - seen))
            for file in files.files:
                if store.exists(file.path):
                    yield from (
                        (stored.table.name, row) for row in parquet.to_records(stored.table, files.read_file(file))
                    )
            seen.update(stored.files)
    yield from (row for _, row in records.bare)
    yield from (row for record in records.sealed.values() for row in record.rows)


def _find(text: str, tenants: Iterable[Tenant]) -> Tenant:
    names = {"/".join(tenant): tenant for tenant in tenants if tenant[1] != UNALLOCATED}
    found = answering_to(text, names)
    if len(found) != 1:
        cause = f'"{text}" is a tenant in {len(found)} buildings' if found else f'There is no tenant "{text}"'
        raise UsageError(cause, "", f"{suggest(text, names)}Write building/tenant_sign.")
    return found[0]


def _traces_of(writer: Writer, text: str, rows: list[Kept]) -> Traces:
    known, addresses = traces.by_tenant(rows), Addresses(writer.settings)
    tenant = _find(text, known)
    for one, texts in known.items():
        texts |= traces.identifying(addresses.of(*one)._asdict())
    own, issuer = known.pop(tenant), writer.settings.invoices
    # What others have too is not removed from sentences, nor searched for. The sign is the key of the amounts.
    shared = {tenant[1], issuer.issuer, issuer.address, *(text for texts in known.values() for text in texts)}
    is_alone = [one for one in own if not any(map(Traces(tenant, frozenset([one])).pattern.search, shared))]
    return Traces(tenant, frozenset(is_alone))


def _refuse_unless_departed(transaction: Transaction, tenant: Tenant, now: int) -> None:
    own = (row for row in transaction.records(tables.FORMULAS) if traces.tenant_of(tables.FORMULAS.name, row) == tenant)
    if any((row["time_end"] or FOREVER) > now for row in own):
        remedy = "Give its rows a time_end that has passed. Nothing was changed."
        raise UsageError(f"{'/'.join(tenant)} has not left", "registry/tenants", remedy)
    with Session(transaction.store, transaction.snapshot()) as session:
        session.bind(["statements", tables.CLOSED_PERIODS.name])
        if period := session.rows(_UNBILLED, list(tenant))[0]["period"]:
            remedy = f"Its invoice needs its address, so first run {offer('close', period)}. Nothing was changed."
            raise UsageError(f"{'/'.join(tenant)} has charges in {period} that are not issued", "", remedy)


class _Rewriter:
    """Writes a table's files again without the traces. Versions share files, so each is written once."""

    def __init__(self, store: ObjectStore, zone: str, found: Traces) -> None:
        self._store, self._calendar, self._traces = store, Calendar(zone), found
        self._done: dict[tuple[DataFile, tuple[str, ...]], list[DataFile]] = {}
        self.written: list[str] = []

    def files(self, stored: Stored, prose: Iterable[str]) -> tuple[DataFile, ...]:
        """`prose` names the columns from whose sentences the texts are taken out."""
        table = stored.table
        prose = tuple(column.name for column in table.stored if column.type == "text" and column.name in prose)
        if not prose and table.name not in _NAMED:
            return stored.files
        source = TableFiles(self._store, table, self._calendar, stored.files)
        for file in (one for one in stored.files if (one, prose) not in self._done):
            self._done[file, prose] = [file]
            if table.name in _NAMED or search.columns_holding(self._store, table, file, self._traces):
                old = parquet.to_records(table, source.read_file(file))
                if (new := [self._traces.removed_from(table.name, row, prose) for row in old]) != old:
                    self._done[file, prose] = source.write(parquet.from_records(table, new))
                    self.written += [one.path for one in self._done[file, prose]]
        return tuple(new for file in stored.files for new in self._done[file, prose])


def _publish_without(writer: Writer, found: Traces) -> None:
    """One publish has the tables without the traces, the note that keeps them out, and a new chain of records."""
    store, tenant = writer.lake.store, found.tenant
    with writer.transaction() as transaction:
        rewriter = _Rewriter(store, writer.settings.timezone, found)
        for name, stored in list(transaction.tables.items()):
            if name not in transaction.state.user_tables:
                transaction.set_files(stored.table, rewriter.files(stored, PROSE))
        transaction.written.update(rewriter.written)
        note = {
            "building": tenant[0],
            "tenant_sign": tenant[1],
            "forgotten_at": writer.now,
            "author": getpass.getuser(),
        }
        notes = [
            row for row in transaction.records(tables.FORGOTTEN) if (row["building"], row["tenant_sign"]) != tenant
        ]
        transaction.clear(tables.FORGOTTEN)
        transaction.insert(tables.FORGOTTEN, [*notes, note])
        archived = Records.read(store).rows(head_of(writer.snapshot))
        kept = [(name, found.removed_from(name, row)) for name, row in archived if name != tables.FORGOTTEN.name]
        transaction.kept, transaction.keeps_all = [*kept, *transaction.kept], True
        writer.build(transaction)
        writer.publish(transaction)


def _rewrite_billed_versions(store: ObjectStore, found: Traces) -> None:
    """These are never built again, so the names of meters and the project's own tables lose the traces too."""
    rewriter = None
    for snapshot, replaced_at in list(log.pinned(store)):
        rewriter = rewriter or _Rewriter(store, snapshot.state.timezone, found)
        kept = {}
        for name, stored in snapshot.tables.items():
            is_own = name in snapshot.state.user_tables
            prose = [column.name for column in stored.table.stored] if is_own else [*PROSE, "name"]
            kept[name] = replace(stored, files=rewriter.files(stored, prose))
        if kept != snapshot.tables:
            store.sync(rewriter.written)
            record = replace(replace(snapshot, tables=kept).record(Snapshot()), replaced_at=replaced_at)
            store.commit(log.pinned_path(snapshot.version), record.encode(), replace=True)


def _erase(writer: Writer, found: Traces) -> None:
    store = writer.lake.store
    _publish_without(writer, found)
    expiry.expire(store, writer.snapshot, 0, FOREVER)
    _rewrite_billed_versions(store, found)
    expiry.expire(store, writer.snapshot, 0, FOREVER)
    needed = {record.path for record in Records.read(store).chain(head_of(writer.snapshot))}
    for path in set(store.list(archive_records.FOLDER)) - needed:
        store.remove(path)
    store.sync([archive_records.FOLDER])


def _still_held(writer: Writer, found: Traces) -> Iterator[LakeError]:
    store, again = writer.lake.store, offer("forget", "/".join(found.tenant))
    if columns := search.in_tables(store, writer.snapshot, found):
        remedy = f"Change the registry row or the model that it comes from, and run {again} again."
        yield LakeError(f"The name or address is still in {', '.join(columns)}", "", remedy)
    if held := list(search.in_archive(store, found)):
        with writer.transaction(bring_up_to_date=False) as transaction:
            names = {row["sha256"]: row["name"] for row in transaction.records(tables.DELIVERIES)}
        cause = (
            f"The name or address is still in these archived files: {', '.join(names.get(one, one) for one in held)}"
        )
        yield LakeError(cause, "", "A delivered file is the evidence for its readings, so meterlake never alters one.")


def forget(workspace: Workspace, text: str, is_preview: bool) -> Result:
    with workspace.writing(publish=not is_preview) as writer:
        store, result = writer.lake.store, writer.result
        with writer.transaction() as transaction:
            writer.build(transaction)
            formulas = ((tables.FORMULAS.name, row) for row in transaction.records(tables.FORMULAS))
            rows = [*formulas, *_named_rows(store, Records.read(store))]
            found = _traces_of(writer, text, rows)
            _refuse_unless_departed(transaction, found.tenant, writer.now)
            writer.publish(transaction)
        if not is_preview:
            _erase(writer, found)
            result.problems += _still_held(writer, found)
        label, verb = "/".join(found.tenant), "would go" if is_preview else "are gone"
        result.notes.append(
            f"The name, address and tax id of {label} {verb} from its invoices and formulas, with the earlier versions "
            f"of the lake that no closed period needs. Its amounts stay, under the tenant_sign {found.tenant[1]}."
        )
        numbers = [row.get("number") for name, row in rows if traces.tenant_of(name, row) == found.tenant]
        marks = {*filter(None, numbers), draft_mark(found.tenant)}
        lakes = [workspace.lake.store.local.resolve()]
        if outside := list(search.in_folder(workspace.folder.resolve(), lakes, found, marks)):
            listed = "".join(f"\n  {path.relative_to(workspace.folder.resolve())}" for path in outside)
            result.notes.append(f"These files outside the lake still hold them, for you to edit or delete:{listed}")
        result.notes.append("Backups, and files that were written outside the project's folder, were not searched.")
        return result
