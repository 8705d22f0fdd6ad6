"""The routes by which the page acts. Each checks what the token allows, and leaves the work to a job.

A token travels only in a header, which another site cannot make a browser send. As a guard, a request that a browser
marks as coming from another site is refused too.
"""

import asyncio
import shutil
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import TypeAdapter

from meterlake.core.errors import UsageError
from meterlake.core.wording import Phrase
from meterlake.registry import folder as registry
from meterlake.service import action_log
from meterlake.service.auth import UPLOADS, Caller, Who
from meterlake.service.database import EVERY
from meterlake.service.page import changes, paperwork
from meterlake.service.page.changes import Actor, Asked, Change
from meterlake.service.page.jobs import Kept
from meterlake.service.page.viewing import HEADERS, ForbiddenError, access_of, plain, replying
from meterlake.storage.schema import Row

WAIT_SECONDS = 0.5
"""A question about a running job is answered after this long, or as soon as the job ends."""
SPARE_BYTES = 2 * 1024**3
"""An upload must leave this much room on its disk."""
_FILE_NAME = r"^[^\x00-\x1f/\\.][^\x00-\x1f/\\]*$"
_NAME_BYTES = 255


def _refuse_other_sites(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Only meterlake's own page may send this request.")


router = APIRouter(prefix="/report", include_in_schema=False, dependencies=[Depends(_refuse_other_sites)])


def _need(who: Caller, scope: str) -> None:
    if not who.grant.has(scope):
        raise ForbiddenError(Phrase("lacks_scope", scope))


def _actor(who: Caller) -> Actor:
    state, access = who.app_state, access_of(who)
    uploads = {
        kept.id: file
        for kept in state.jobs.of_token(who.grant.token_id)
        if not kept.outcome
        for file in kept.files.iterdir()
    }
    with state.report.book(access) as book:
        buildings = book.connection.execute("SELECT building FROM subject WHERE layer = 'building' LIMIT 2").fetchall()
    known = [*access.buildings] if access.buildings else [building for (building,) in buildings]
    return Actor(state.workspace, who.grant.client_id, access, uploads, known[0] if len(known) == 1 else "")


def _refuse_what_is_not_its_own(who: Caller, change: Change) -> None:
    """Before any work, so that no error can tell of another building. The rehearsal checks what is really touched."""
    access = access_of(who)
    if isinstance(change, changes.Registry):
        _need(who, "admin")
    if getattr(change, "delivery", "") and not access.is_whole:
        raise ForbiddenError(Phrase("needs_every_building"))
    if isinstance(change, changes.Close) and change.confirm and not access.is_whole:
        raise ForbiddenError(Phrase("needs_every_building"))
    points = {one.point for one in change.repairs} if isinstance(change, changes.Repair) else set()
    points |= {change.old, change.new} if isinstance(change, changes.Rename) else set()
    with who.app_state.report.book(access) as book:
        query = (
            "SELECT building, sign, part FROM subject WHERE layer = 'servicedata' AND list_contains(?::VARCHAR[], sign)"
        )
        is_known = points <= set(book.connection.execute(query, [[meter for _, meter, _ in points]]).fetchall())
        if isinstance(change, changes.Revoke):
            found = book.connection.execute(
                "SELECT repair_id FROM repairs WHERE list_contains(?, repair_id)", [change.repairs]
            )
            is_known = {id for (id,) in found.fetchall()} == set(change.repairs)
    if not is_known:
        raise ForbiddenError(Phrase("unknown_here"))


def _started(who: Caller, work: Any) -> Row:
    return {"job": who.app_state.jobs.start(who.grant.token_id, work).id}


@router.get("/session/me")
def me(who: Who) -> Response:
    """What the page may offer to this token."""

    def answer() -> Row:
        rights = {"may_act": who.grant.has("act"), "is_admin": who.grant.is_admin, "is_whole": access_of(who).is_whole}
        return {"client": who.grant.client_id, **rights}

    return replying(answer)


@router.post(UPLOADS.removeprefix("/report"))
async def upload(who: Who, request: Request, name: Annotated[str, Query(pattern=_FILE_NAME)]) -> Response:
    """The body is the file. It is kept for an hour, outside the lake, until an action names it."""
    who.need("act")
    if len(name.encode()) > _NAME_BYTES:
        raise HTTPException(400, f"The file's name has over {_NAME_BYTES} bytes. Rename it.")
    jobs = who.app_state.jobs
    kept = await run_in_threadpool(partial(jobs.new, who.grant.token_id, is_job=False))
    try:
        if shutil.disk_usage(kept.folder).free < SPARE_BYTES + int(request.headers.get("content-length", 0)):
            raise HTTPException(507, Phrase("disk_too_full"))
        with (kept.files / name).open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
    except BaseException:
        jobs.remove(kept)
        raise
    return replying(lambda: {"upload": kept.id, "is_registry": registry.is_table(kept.files / name)})


@router.post("/actions")
def rehearse(who: Who, change: Annotated[Asked, Body()]) -> Response:
    """Start to work out what a change would do. Nothing is changed until the job is applied."""

    def answer() -> Row:
        _need(who, "act")
        _refuse_what_is_not_its_own(who, change)
        actor = _actor(who)
        return _started(who, lambda _: partial(changes.rehearse, change, actor))

    return replying(answer)


@router.post("/actions/{number}/undo")
def rehearse_undo(who: Who, number: int) -> Response:
    """The same for the change that takes back a recorded action."""

    def answer() -> Row:
        _need(who, "act")
        actor = _actor(who)
        if not (found := [one for one in action_log.read(who.app_state.database, actor.access, number) if one["undo"]]):
            raise ForbiddenError(Phrase("unknown_here"))
        change: Change = TypeAdapter(Asked).validate_python(found[0]["undo"])
        return _started(who, lambda _: partial(changes.rehearse_undo, change, actor, number, found[0]["buildings"]))

    return replying(answer)


@router.post("/jobs/{id}/apply")
def apply(who: Who, id: str) -> Response:
    """Make the change that a job has rehearsed. A rehearsal can be applied once."""

    def answer() -> Row:
        _need(who, "act")
        state, actor = who.app_state, _actor(who)
        rehearsal = state.jobs.find(who.grant.token_id, id)
        has_ended_well = rehearsal.outcome and not rehearsal.is_running and not rehearsal.outcome.exception()
        found = rehearsal.outcome.result()[0] if rehearsal.outcome and has_ended_well else None
        if not isinstance(found, tuple) or not found[1].get("is_ready") or not state.jobs.remove(rehearsal):
            raise UsageError(Phrase("unknown_here"))
        change, effect = found
        # The token may have lost a building since the rehearsal.
        actor.need_buildings(effect.get("buildings") or [EVERY])
        return _started(who, lambda _: partial(changes.apply, change, actor, effect))

    return replying(answer)


@router.post("/invoices/{period}")
def write_invoices(who: Who, period: str, language: Literal["en", "zh"] | None = None) -> Response:
    def answer() -> Row:
        actor = _actor(who)
        return _started(who, lambda job: partial(paperwork.write_invoices, actor, period, language, job.files))

    return replying(answer)


@router.post("/dials/find")
def list_dials(who: Who, text: Annotated[str, Query(max_length=200)] = "", time: str = "") -> Response:
    def answer() -> Row:
        _need(who, "act")
        actor = _actor(who)
        return _started(who, lambda _: partial(paperwork.list_dials, actor, text, time))

    return replying(answer)


def _state(who: Caller, job: Kept, outcome: Future[tuple[Any, list[str]]]) -> Row:
    if not outcome.done():
        return {"progress": job.progress()}
    found, warnings = outcome.result()
    result = found[1] if isinstance(found, tuple) else found
    access = access_of(who)
    access.check(result)
    shown = {name: value for name, value in result.items() if name != "digest"}
    return plain({"result": shown, "warnings": warnings if access.is_whole else []})


@router.get("/jobs/{id}")
async def job_state(who: Who, id: str) -> Response:
    """A job's `progress`, or its `result`, or the error that stopped it."""
    job = who.app_state.jobs.find(who.grant.token_id, id)
    if not (outcome := job.outcome):
        raise UsageError(Phrase("unknown_here"))
    waited = asyncio.wrap_future(outcome)
    waited.add_done_callback(lambda done: done.cancelled() or done.exception())  # The answer below tells of it.
    await asyncio.wait([waited], timeout=WAIT_SECONDS)
    return await run_in_threadpool(replying, partial(_state, who, job, outcome))


@router.get("/jobs/{id}/files/{name}")
def job_file(who: Who, id: str, name: str) -> Response:
    access_of(who)
    job = who.app_state.jobs.find(who.grant.token_id, id)
    if job.is_running or name not in (file.name for file in job.files.iterdir()):
        raise HTTPException(404, Phrase("unknown_here"))
    return FileResponse(job.files / name, headers=HEADERS, filename=name)


@router.get("/actions/done")
def history(who: Who) -> Response:
    """The recorded actions that concern only the token's buildings, the newest first."""

    def answer() -> list[Row]:
        _need(who, "act")
        with who.app_state.report.book(access := access_of(who)) as book:
            return [action_log.shown(one, book) for one in action_log.read(who.app_state.database, access)]

    return replying(answer)


@router.get("/registry/files")
def registry_files(who: Who) -> Response:
    who.need("admin")
    folder = who.app_state.workspace.folder
    return replying(lambda: [file.name for file in registry.files(folder) if file.parent.name == registry.FOLDER])


@router.get("/registry/files/{name}")
def registry_file(who: Who, name: str) -> Response:
    who.need("admin")
    path = who.app_state.workspace.folder / registry.FOLDER / name
    if path not in registry.files(who.app_state.workspace.folder):
        raise HTTPException(404, Phrase("unknown_here"))
    return FileResponse(path, headers=HEADERS, filename=name)
