"""What `Server` needs of one connection to a file server, whatever its protocol.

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
    """The listing gave the time only to the minute or the day, and in no known zone."""


class RenameRefusedError(Exception):
    """The server answered no, as opposed to not answering."""


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def to_name(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


class Connection(ABC):
    @abstractmethod
    def listing(self, folder: str) -> dict[str, Item]:
        """By name. Raises FileNotFoundError."""

    @abstractmethod
    def describe(self, path: str, listed: Item | None) -> Item | None:
        """What a listing leaves open: where a link leads, an exact time, or a file that it hides.

        A link that leads nowhere stays a link.
        """

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    @abstractmethod
    def upload(self, file: Path, path: str) -> None: ...

    @abstractmethod
    def make_folder(self, folder: str) -> None:
        """With those above it, unless it is there."""

    @abstractmethod
    def rename(self, path: str, target: str) -> None:
        """Raises RenameRefusedError, as some servers do whenever the target exists."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
