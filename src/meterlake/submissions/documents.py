"""Reads a submission, from HTTP or from a file, and carries it out on a draft."""

import json
from pathlib import Path
from typing import Any

from meterlake import options
from meterlake.errors import DeliveryError
from meterlake.intake import limits
from meterlake.lake.draft import Draft
from meterlake.submissions import declarations
from meterlake.submissions.declarations import Declaration
from meterlake.submissions.rows import OPERATIONS, Submission, Verdict


def _create(draft: Draft, declaration: Declaration) -> None:
    known = draft.state.get("declared", {})
    if declaration.name not in known:
        for name in (declaration.name, declaration.history.name, f"{declaration.name}_due"):
            if draft.is_taken(name):
                raise DeliveryError(f'The lake has a table "{name}" of its own', "", "Choose another name.")
    draft.extend(declaration.table)
    draft.extend(declaration.history)
    draft.state["declared"] = known | {declaration.name: declaration.to_json()}
    for master in {one.references for one in declaration.fields.values()} - {"", *draft.state["declared"]}:
        _create(draft, declarations.find(draft.state, master))


def submit(draft: Draft, document: dict[str, Any], lines: list[int], delivery_id: str, now: int) -> list[Verdict]:
    """`lines` number the rows of the document's data."""
    try:
        operation = options.one_of("declare", *OPERATIONS)(document.get("submission", ""))
        if operation == "declare":
            _create(draft, declarations.read(document, draft.state))
            return []
        if operation in ("register", "mapping"):
            name = declarations.master_table(options.text(document.get("mdType", "")))
        else:
            name = options.text(document.get("table", ""))
        if not isinstance(document.get("data"), list):
            raise ValueError("data is not a list of rows")
        region, source = (options.text(document.get(field) or "") for field in ("dataRegion", "configId"))
    except (ValueError, TypeError) as problem:
        raise DeliveryError(f"The submission is wrong: {problem}", "", "Correct it and submit it again.") from problem
    declaration = declarations.find(draft.state, name)
    _create(draft, declaration)
    submission = Submission(draft, declaration, operation, region, source, delivery_id, now)
    return submission.apply(list(zip(lines, document["data"], strict=True)))


def read(path: Path) -> tuple[dict[str, Any], list[int]]:
    """A submission's file, and the numbers of its rows."""
    limits.check_in_memory(path.stat().st_size, "A submission's size")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DeliveryError(f"It is not JSON: {error}", "", "Correct it and submit it again.") from error
    if not isinstance(document, dict):
        raise DeliveryError("A submission is a JSON object", "", 'Begin it with {"submission": ...}.')
    data = document.get("data")
    return document, list(range(1, len(data) + 1 if isinstance(data, list) else 1))
