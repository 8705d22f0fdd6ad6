"""The interface that `Server` needs from one connection to a file server, whatever its protocol.

Names are UTF-8. Other bytes in a name are held as Python holds them in a local one (`surrogateescape`), so that the
server gets back exactly the name that it gave.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["file", "folder", "link", "other"]


class Item(NamedTuple):
    """A line of a listing."""

    kind: Kind
    size: int = 0
    modified: float = 0
    tag: str = ""
    is_rough: bool = False
    """Whether the listing gave no exact time: none at all, or only the minute or day in an unknown time zone."""


class RenameRefusedError(Exception):
    """The server refused a rename. A lost connection raises another error."""


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def to_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


class Connection(ABC):
    @abstractmethod
    def listing(self, folder: str) -> dict[str, Item]:
        """Return the items in `folder`, by name. Raises FileNotFoundError if there is no such folder."""

    @abstractmethod
    def describe(self, path: str, listed: Item | None) -> Item | None:
        """Ask the server about `path`, whose line in a listing was `listed`, or None if no listing showed it.

        This finds where a link leads, an exact time, or a file that listings hide. A broken link stays a link.
        """

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    @abstractmethod
    def upload(self, file: Path, path: str) -> None: ...

    @abstractmethod
    def make_folder(self, folder: str) -> None:
        """Create `folder` and its parents, unless they exist."""

    @abstractmethod
    def rename(self, path: str, target: str) -> None:
        """Rename `path` to `target`. Raises RenameRefusedError on a refusal; some servers refuse if `target` exists."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
