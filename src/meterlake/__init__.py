"""meterlake: an open lakehouse for meter data. Start with `Project`."""

from meterlake.core.errors import MeterlakeError
from meterlake.core.results import Result
from meterlake.project import Project

__all__ = ["MeterlakeError", "Project", "Result"]
