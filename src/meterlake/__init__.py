"""meterlake: an open lakehouse for meter data. Start with `Project`."""

from meterlake.errors import MeterlakeError
from meterlake.project import Project
from meterlake.results import Result

__all__ = ["MeterlakeError", "Project", "Result"]
