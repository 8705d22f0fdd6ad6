"""The resource through which assets, jobs and sensors reach a project."""

import dagster as dg

from meterlake import Project
from meterlake.operations.workspace import Workspace


class Meterlake(dg.ConfigurableResource):
    folder: str
    now: str | None = None
    """Stands in for the clock."""

    def project(self) -> Project:
        return Project(self.folder, now=self.now)

    def workspace(self) -> Workspace:
        return Workspace(self.folder, now=self.now)
