"""The outcomes of a search for a mapping: an offer that has been tried on the file, or a question for the user."""

from dataclasses import dataclass, field

from meterlake.config.mapping import Mapping
from meterlake.ingest.advice.trial import Trial


class UnsettledError(Exception):
    """The file leaves open how to read it. The message is the question, with the options that would answer it."""


class NoReadingsError(UnsettledError):
    """The sheet has no times or no numbers, so it may be some other table."""


@dataclass
class Offer:
    """A mapping to suggest to the user, with the result of trying it and notes on the choices made."""

    mapping: Mapping
    trial: Trial
    """The result of reading the file with `mapping`."""
    notes: list[str] = field(default_factory=list)
