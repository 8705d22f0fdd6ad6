"""Says how far a long step has come."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

QUIET_SECONDS = 5.0
"""A step says nothing for this long after it begins, and after each line."""

STEP = "meterlake_step"
"""The attribute of a debug record that tells a progress bar of a new `step` or how much is `done`."""

Item = TypeVar("Item")
log = logging.getLogger("meterlake")


def begin(step: str) -> None:
    """Say that a step begins: waiting, reading, building, publishing or printing."""
    log.debug("Now %s", step, extra={STEP: {"step": step}})


def counted(items: Iterable[Item], total: int, doing: str, noun: str) -> Iterator[Item]:
    """Pass the items on, with lines such as "Building figures: 12 of 100 shards". Without `doing` it is silent."""
    said = time.monotonic()
    for done, item in enumerate(items, 1):
        log.debug("%s of %s", done, total, extra={STEP: {"done": done, "total": total}})
        if doing and time.monotonic() - said >= QUIET_SECONDS:
            log.info("%s: %s of %s %s", doing, f"{done:,}", f"{total:,}", noun)
            said = time.monotonic()
        yield item
