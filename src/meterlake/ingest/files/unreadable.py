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
    """Turn an unforeseen error in reading the file `name` into a DeliveryError.

    Our own errors, and failures of the disk or the cluster, pass through unchanged.
    """
    try:
        yield
    except (MeterlakeError, OSError, CancelledError):
        raise
    except Exception as error:
        interrupts.check()
        log.debug("Reading %s failed", name, exc_info=True)
        remedy = "Check that it is whole and of the format that it seems to be."
        raise DeliveryError(f"It cannot be read ({type(error).__name__}: {error})", "", remedy) from error
