"""Reads a submission, from HTTP or from a file, and carries it out on a transaction."""

import json
from pathlib import Path

from meterlake.config import options
from meterlake.core.deliveries import Delivery
from meterlake.core.errors import DeliveryError
from meterlake.core.json import Json
from meterlake.formats import limits
from meterlake.ingest.arrivals.arrival import COMMAND
from meterlake.ingest.submissions import review
from meterlake.ingest.submissions.matching import BY_ID_FIRST, NAMESAKES_WAIT
from meterlake.ingest.submissions.rows import OPERATIONS, Submission, Verdict
from meterlake.registry import declarations
from meterlake.registry.declarations import Declaration
from meterlake.storage.tables import SOURCE_SYSTEMS
from meterlake.storage.transaction import Transaction

_OF_ADMINISTRATORS = {"review": review.decide, "configs": review.list_systems}


def _create(transaction: Transaction, declaration: Declaration) -> None:
    known = transaction.state.declared
    if declaration.name not in known:
        for name in (declaration.name, declaration.history.name, f"{declaration.name}_due"):
            if transaction.is_taken(name):
                raise DeliveryError(f'The lake has a table "{name}" of its own', "", "Choose another name.")
    transaction.extend(declaration.table)
    transaction.extend(declaration.history)
    transaction.state.declared = known | {declaration.name: declaration.to_json()}
    for master in {one.references for one in declaration.fields.values()} - {"", *transaction.state.declared}:
        _create(transaction, declarations.find(transaction.state, master))


def submit(
    transaction: Transaction, document: dict[str, Json], lines: list[int], delivery: Delivery, limited: bool
) -> list[Verdict]:
    """Carry out a submission, and return a verdict for each row.

    `lines` numbers the rows of the document's data. With `limited`, a row is refused if an id or text is too long.
    """
    # Whoever names a file in a command holds the lake, and so is the one who would review its namesakes.
    delivery.id_rules = delivery.id_rules or (BY_ID_FIRST if delivery.source == COMMAND else NAMESAKES_WAIT)
    try:
        operation = options.one_of("declare", *OPERATIONS, *_OF_ADMINISTRATORS)(document.get("submission", ""))
        if operation == "declare":
            _create(transaction, declarations.read(document, transaction.state))
            return []
        if operation in ("register", "mapping"):
            name = declarations.master_table(options.text(document.get("mdType", "")))
        else:
            name = options.text(document.get("table") or document.get("mdType", ""))
        if not isinstance(document.get("data"), list):
            raise ValueError("data is not a list of rows")
        region, source = (options.text(document.get(field) or "") for field in ("dataRegion", "configId"))
    except (ValueError, TypeError) as problem:
        raise DeliveryError(f"The submission is wrong: {problem}", "", "Correct it and submit it again.") from problem
    data = list(zip(lines, document["data"], strict=True))
    if operation in _OF_ADMINISTRATORS:
        return _OF_ADMINISTRATORS[operation](transaction, data, delivery)
    declaration = declarations.find(transaction.state, name)
    systems = [row["config_id"] for row in transaction.records(SOURCE_SYSTEMS)]
    review.refuse_unknown_system(systems, source, declaration.is_master and "configId" in document)
    _create(transaction, declaration)
    submission = Submission(
        transaction,
        declaration,
        operation,
        region,
        source,
        delivery.delivery_id,
        delivery.received_at,
        delivery.id_rules,
        limited=limited,
    )
    return submission.apply(data)


def read(path: Path, is_new: bool = True) -> tuple[dict[str, Json], list[int]]:
    """A submission's file, and the numbers of its rows.

    Only a new one is held to the limit on nesting: refusing one that a lake has taken would shift the later rows' ids.
    """
    limits.check_in_memory(path.stat().st_size, "A submission's size")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DeliveryError(f"It is not JSON: {error}", "", "Correct it and submit it again.") from error
    if not isinstance(document, dict):
        raise DeliveryError("A submission is a JSON object", "", 'Begin it with {"submission": ...}.')
    data = document.get("data")
    rows = data if isinstance(data, list) else []
    for number, row in enumerate(rows if is_new else (), 1):
        if limits.is_too_deep(row):
            remedy = "Flatten it, and submit all the rows again."
            raise limits.refuse(f"The nesting of row {number}", f"{limits.NESTING} levels", remedy)
    return document, list(range(1, len(rows) + 1))
