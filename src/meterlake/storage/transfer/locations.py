"""Opens the folder or URL that a source or an export names."""

from pathlib import Path

from meterlake.config.settings import Access
from meterlake.storage.transfer.filesystems import FileSystem, Folder


def open_filesystem(path: str, access: Access, project: Path) -> FileSystem:
    """Open `path`, which is a URL or a folder relative to `project`. A server is not contacted until it is used."""
    if "://" not in path:
        return Folder((project / Path(path).expanduser()).resolve())
    from meterlake.storage.transfer.remote_filesystems import Server

    return Server(path.rstrip("/"), access, project)
