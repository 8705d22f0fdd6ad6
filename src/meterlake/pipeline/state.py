"""The facts that a lake was built with, against those of the project now. Light, so that an idle run is quick."""

import hashlib
from typing import Any

from meterlake.config.settings import Settings
from meterlake.core.clock import GRIDS, MINUTE, SECOND
from meterlake.models import files
from meterlake.registry import folder
from meterlake.storage.log import Snapshot


def wanted(settings: Settings, now: int) -> dict[str, Any]:
    """The lake's clock moves in steps, so that between two steps a run with no new files has nothing to do."""
    step = min(GRIDS[settings.grid], 15 * MINUTE)
    return {
        "timezone": settings.timezone,
        "grid": settings.grid,
        "completeness": settings.completeness,
        "completeness_blocks": settings.completeness_blocks,
        "billing_day": settings.billing_day,
        "fresh_seconds": (settings.fresh_within or 0) // SECOND,
        "regions": list(settings.regions),
        "senders": {name: source.every // SECOND for name, source in settings.sources.items() if source.every},
        "clock": now - now % step,
        "registry": folder.current_digest(settings),
        "schedules": hashlib.sha256(
            repr((settings.exports, settings.settle_after, settings.fresh_within, settings.maintain_at)).encode()
        ).hexdigest()[:16],
        "built_in": files.built_in_digest(),
        "own_models": folder.digest(files.own_paths(settings.folder)),
    }


def is_settled(snapshot: Snapshot, settings: Settings, now: int) -> bool:
    """Whether a build without new files would change nothing."""
    same = all(snapshot.state.get(name) == value for name, value in wanted(settings, now).items())
    return same and bool(snapshot.state["settled"])
