"""Rejects a file that makes its reader fail, so that the files after it still load."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from meterlake.core import interrupts
from meterlake.core.errors import DeliveryError, MeterlakeError

log = logging.getLogger("meterlake")


@contextmanager
def blaming_the_file(name: str) -> Iterator[None]:
    """Turns an unforeseen error into a DeliveryError. A failing disk or cluster is not the file's fault."""
    try:
        yield
    except (MeterlakeError, OSError, CancelledError):
        raise
    except Exception as error:
        interrupts.check()
        log.debug("Reading %s failed", name, exc_info=True)
        remedy = "Check that it is whole and of the format that it seems to be."
        raise DeliveryError(f"It cannot be read ({type(error).__name__}: {error})", "", remedy) from error
