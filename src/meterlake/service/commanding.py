"""Routes for control commands."""

import asyncio

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, FiniteFloat, constr

from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.conversion.cells import stored_ids
from meterlake.service import control, documentation
from meterlake.service.auth import Caller, Who
from meterlake.service.database import COMMANDS
from meterlake.service.readings import Limit, Offset, Reply, current_keys, spelled, stamp

Text = constr(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f]+$")

router = APIRouter(tags=["control"])


class Setting(BaseModel):
    building: Text | int  # type: ignore[valid-type]
    meter: Text | int  # type: ignore[valid-type]
    funcid: Text | int  # type: ignore[valid-type]
    data: Text | int | FiniteFloat  # type: ignore[valid-type]

    model_config = documentation.example({"building": "LN", "meter": "M1", "funcid": "903", "data": 1})

    @property
    def echoed(self) -> Reply:
        """As it was sent, but for the funcid, which every route spells alike."""
        return self.model_dump(exclude={"funcid"})


def _shown(who: Caller, command: control.Command) -> Reply:
    zone, shown = (
        who.app_state.settings.timezone,
        {name: value for name, value in command.items() if not name.endswith("_at")},
    )
    ended = command["expires_at"] if command["status"] == control.TIMEOUT else command["answered_at"]
    shown["funcid"] = spelled(shown["funcid"])
    return shown | {"receivetime": stamp(command["requested_at"], zone), "endtime": stamp(ended, zone)}


@router.get("/commands/{command_id}")
def command(who: Who, command_id: str) -> Reply:
    """A command and its outcome so far."""
    who.need("control")
    for found in control.commands(who.app_state.database, COMMANDS.c.id == command_id):
        if who.sees_building(found["building"]):
            return _shown(who, found)
    raise HTTPException(404, "There is no such command.")


@router.get("/commands")
def commands(who: Who, building: str, limit: Limit = 100, offset: Offset = 0) -> list[Reply]:
    """The record of a building's commands, the newest first."""
    who.need("admin" if who.grant.is_admin else "control", building=building)
    (building,) = stored_ids([building])
    found = control.commands(who.app_state.database, COMMANDS.c.building == building, limit=limit, offset=offset)
    return [_shown(who, one) for one in found]


@router.post("/async_pointset_post")
def send(who: Who, setting: Setting) -> Reply:
    """Set a point, and answer at once. Ask for the outcome with the command's id."""
    app_state = who.app_state
    building, meter, funcid = stored_ids([setting.building, setting.meter, setting.funcid])
    point = {"building": building, "meter": meter, "funcid": funcid}
    who.need("control", building=point["building"])
    if not app_state.controller:
        raise HTTPException(403, "Control is off. An administrator turns it on with [control] in meterlake.toml.")
    (held,) = app_state.present.read(current_keys(who, [SEPARATOR.join(point.values())]), app_state.workspace.clock())
    refusal = None if isinstance(held, tuple) else control.OFFLINE if held else control.NO_SUCH_POINT
    return command(who, app_state.controller.send(who.grant, point, str(setting.data), refusal)) | setting.echoed


@router.post("/sync_pointset_post")
async def send_and_wait(who: Who, setting: Setting) -> Reply:
    """Set a point, and answer with the outcome."""
    found = await run_in_threadpool(send, who, setting)
    while found["status"] == control.SENT:
        await asyncio.sleep(0.05)
        found = await run_in_threadpool(command, who, found["id"])
    return found | setting.echoed
