"""The WebSocket that pushes a building's readings and offline notices."""

import asyncio
import json
import time

import numpy as np
from fastapi import APIRouter, HTTPException, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool

from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.conversion.cells import stored_ids
from meterlake.service.app_state import AppState
from meterlake.service.auth import Caller, token_of
from meterlake.service.present import News, building_range
from meterlake.service.readings import stamp

MOST_BEHIND = 500_000
"""A client that falls this many readings behind is disconnected."""
RECHECK_SECONDS = 2

router = APIRouter()


def _frames(news: News, wanted: set[str], app_state: AppState) -> list[str]:
    frames, zone = [], app_state.settings.timezone
    for key, instant, value in zip(news.keys.take(news.code).to_pylist(), news.time.tolist(), news.value, strict=True):
        _, meter, funcid = key.split(SEPARATOR)
        if not wanted or f"{meter}-{funcid}" in wanted:
            data = (
                f"{stamp(instant, zone)};{meter};{funcid};{'' if value is None else app_state.as_declared(key)(value)}"
            )
            frame = {"data": data, "type": "text" if isinstance(value, str) else "iot"}
            frames.append(json.dumps(frame, ensure_ascii=False, separators=(",", ":")))
    return frames


async def _may_read(socket: WebSocket, building: str) -> bool:
    app_state = socket.scope["caller"].app_state
    try:
        grant = await run_in_threadpool(app_state.database.grant, token_of(socket))
        return bool(grant) and Caller(app_state, grant).need("read", building=building) is None  # type: ignore[func-returns-value]
    except HTTPException:
        return False


@router.websocket("/websocket")
async def push(socket: WebSocket, building: str) -> None:
    """`point` may be repeated, each as meter-funcid; with none, every point of the building is sent."""
    app_state = socket.scope["caller"].app_state
    loop = asyncio.get_running_loop()
    (building,) = stored_ids([building])
    wanted = set(stored_ids(socket.query_params.getlist("point")))
    waiting: asyncio.Queue[News] = asyncio.Queue()
    told = sent = 0

    def tell(news: News) -> None:
        nonlocal told
        of_building = slice(*np.searchsorted(news.code, building_range(news.keys, building)))
        if of_building.stop > of_building.start and told - sent <= MOST_BEHIND:
            told += of_building.stop - of_building.start
            loop.call_soon_threadsafe(
                waiting.put_nowait,
                News(news.keys, news.code[of_building], news.time[of_building], news.value[of_building]),
            )

    async def forward() -> None:
        nonlocal sent
        while True:
            news = await waiting.get()
            for frame in await run_in_threadpool(_frames, news, wanted, app_state):
                await socket.send_text(frame)
            if told - sent > MOST_BEHIND:
                return await socket.close(1013, "Too far behind. Name fewer points.")
            sent += len(news.code)

    if not await _may_read(socket, building):
        return await socket.close(1008)
    app_state.watchers.add(tell)
    await socket.accept()
    forwarding, checked = asyncio.create_task(forward()), time.monotonic()
    try:
        while not forwarding.done():
            try:
                if (await asyncio.wait_for(socket.receive(), RECHECK_SECONDS))["type"] == "websocket.disconnect":
                    break
            except TimeoutError:
                pass
            if time.monotonic() - checked >= RECHECK_SECONDS:
                if not await _may_read(socket, building):
                    return await socket.close(1008, "The token no longer allows this.")
                checked = time.monotonic()
    except WebSocketDisconnect:
        pass
    finally:
        app_state.watchers.discard(tell)
        forwarding.cancel()
        await asyncio.gather(forwarding, return_exceptions=True)
