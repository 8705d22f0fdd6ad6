"""Stores a lake in S3. Commits and the lock need conditional writes, so the server must support them, as AWS does."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from http import HTTPStatus
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import botocore.exceptions

from meterlake.config.settings import LOCK_TIMEOUT, Access
from meterlake.core.clock import SECOND
from meterlake.core.errors import LakeError
from meterlake.storage.stores.object_store import ObjectStore, file_lock, still_locked
from meterlake.storage.transfer.remote_filesystems import s3_filesystem

LEASE_SECONDS = 30.0
"""A lock that has not been renewed for this long is taken over."""
RETRIES = 4
"""How often a request is sent again after a 5xx or a 409. The pauses stay well within a lease."""
CONFLICT_PAUSE_SECONDS = 0.1
"""The first pause after a 409, which doubles each time."""
_LOCK = "_lock"
_wants_bare_tags: dict[str, bool] = {}
"""For each lake, whether its server last accepted an ETag without quotes."""


@lru_cache(maxsize=8)
def _filesystem(access: Access, url: str, _process: int) -> Any:
    return s3_filesystem(access, url, attempts=2, retries=RETRIES)


@lru_cache(maxsize=8)
def _query_filesystem(access: Access, url: str, _process: int) -> tuple[Any, dict[str, Any]]:
    """Return an S3 file system for DuckDB that caches the sizes and times of table files, and that cache.

    DuckDB asks for those several times for each view over a file, which is hundreds of requests a file for one
    catalog. A table file is never changed, so one answer will do.
    """
    from fsspec.asyn import sync_wrapper

    files = s3_filesystem(access, url, attempts=2, retries=RETRIES)
    ask = files._info
    known: dict[str, Any] = {}

    async def info(path: str, *arguments: Any, **options: Any) -> Any:
        name = f"s3://{path.removeprefix('s3://')}"
        if not (name.startswith(f"{url}/") and name.endswith(".parquet")):
            return await ask(path, *arguments, **options)
        facts = known.get(name) or await ask(path, *arguments, **options)
        known[name] = facts
        return dict(facts)

    files._info = info
    files.info = sync_wrapper(info, obj=files)
    return files, known


def _status(error: Exception) -> int | None:
    """The HTTP status behind an error of s3fs."""
    return getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")


@dataclass(frozen=True)
class BucketStore(ObjectStore):
    local: Path
    root: str
    access: Access
    lock_timeout: int = LOCK_TIMEOUT
    remote = True

    def __reduce__(self) -> tuple[Callable[..., "BucketStore"], tuple[str, Access, int]]:
        """Pickle the store without `local`, since a worker on another machine needs a folder of its own."""
        return _with_own_folder, (self.root, self.access, self.lock_timeout)

    @property
    def _files(self) -> Any:
        return _filesystem(self.access, self.root, os.getpid())

    @contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        """Yield the S3 file system, and turn its errors into FileExistsError, FileNotFoundError or LakeError."""
        try:
            yield self._files
        except (OSError, botocore.exceptions.BotoCoreError) as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if _status(error) == HTTPStatus.PRECONDITION_FAILED:
                raise FileExistsError(path) from error
            if isinstance(error, FileNotFoundError | FileExistsError) and code != "NoSuchBucket":
                raise
            remedy = "Check the bucket, [storage] in meterlake.toml, and the connection. Nothing has been lost."
            raise LakeError(f"The lake cannot be reached: {error}", self.url(path), remedy) from error

    def url(self, path: str) -> str:
        return f"{self.root}/{path}"

    def read(self, path: str) -> bytes:
        with self._asking(path) as files:
            return files.cat_file(self.url(path))

    def source(self, path: str, size: int) -> Any:
        with self._asking(path) as files:
            return files.open(self.url(path), size=size, block_size=1024**2, cache_type="blockcache")

    def write(self, path: str, data: bytes | memoryview) -> None:
        self._put(path, bytes(data))

    def _put(self, path: str, data: bytes, **condition: str) -> str:
        bucket, _, key = self.url(path).removeprefix("s3://").partition("/")
        with self._asking(path) as files:
            put = partial(files.call_s3, "put_object", Bucket=bucket, Key=key, Body=data, **condition)
            for attempt in range(RETRIES):
                try:
                    return put()["ETag"]
                except OSError as error:
                    # A 409 says that two requests conflicted, but not which of them won.
                    if _status(error) != HTTPStatus.CONFLICT:
                        raise
                time.sleep(CONFLICT_PAUSE_SECONDS * 2**attempt)
            return put()["ETag"]

    def _replace(self, path: str, data: bytes, tag: str) -> str:
        """Write over the object that has this ETag. Raises FileExistsError if it has another.

        HTTP puts an ETag in quotes, but Ceph matches only a bare one. Either is safe to try, as neither matches
        another object.
        """
        usual = _wants_bare_tags.get(self.root, False)
        for bare in (usual, not usual):
            with suppress(FileExistsError):
                written = self._put(path, data, IfMatch=tag.strip('"') if bare else tag)
                _wants_bare_tags[self.root] = bare
                return written
        if self._tag(path) == tag:
            remedy = "Use a server that has conditional writes."
            raise LakeError("This S3 server refuses If-Match with an object's own ETag", self.url(path), remedy)
        raise FileExistsError(path)

    def commit(self, path: str, data: bytes, *, replace: bool = False) -> None:
        try:
            self._put(path, data, **({} if replace else {"IfNoneMatch": "*"}))
        except FileExistsError:
            # A request that was repeated after its answer was lost finds its own object.
            if self.read(path) != data:
                raise

    def adopt(self, file: Path, path: str) -> None:
        with self._asking(path) as files:
            files.put_file(str(file), self.url(path))
        file.unlink()

    @contextmanager
    def fetch(self, path: str) -> Iterator[Path]:
        # A lake that is only read, as by `restore`, has no local folder and is not given one.
        with NamedTemporaryFile(dir=self.local if self.local.is_dir() else None) as copy:
            with self._asking(path) as files:
                files.get_file(self.url(path), copy.name)
            yield Path(copy.name)

    def sync(self, paths: Iterable[str]) -> None:
        """Do nothing, since an S3 object is durable once it is written."""

    def _tag(self, path: str) -> str | None:
        bucket, _, key = self.url(path).removeprefix("s3://").partition("/")
        with suppress(FileNotFoundError), self._asking(path) as files:
            return files.call_s3("head_object", Bucket=bucket, Key=key)["ETag"]
        return None

    def exists(self, path: str) -> bool:
        return self._tag(path) is not None

    def sizes(self, folder: str) -> dict[str, int]:
        with self._asking(folder) as files:
            found = files.find(self.url(folder).rstrip("/") + "/", detail=True)
        return {path[len(self.root) - len("s3:/") :]: facts["size"] for path, facts in sorted(found.items())}

    def remove(self, path: str) -> None:
        if time.monotonic() > _held_until.get(self.root, float("inf")):
            raise LakeError("The lock has run out, so nothing more is removed", self.url(_LOCK), "Run it again.")
        with self._asking(path) as files:
            files.rm_file(self.url(path))

    def prepare(self, connection: Any) -> None:
        files, known = _query_filesystem(self.access, self.root, os.getpid())
        known.clear()  # A file may have been removed, or put back from a backup, since the last connection.
        if not connection.filesystem_is_registered("s3"):
            connection.register_filesystem(files)

    def _holder(self) -> str:
        """Return the name of the lock's holder; empty if the lock has been released."""
        return self.read(_LOCK).decode(errors="replace").partition(" ")[0]

    def _acquire(self, name: str, waiting: Callable[[], None], deadline: float) -> str:
        """Wait until `deadline` for the lock in S3, take it as `name`, and return its ETag.

        A lock that stays unchanged for a whole lease is taken over. Only this machine's clock is used to time that.
        """
        seen, since, told = None, time.monotonic(), False
        while True:
            if (tag := self._tag(_LOCK)) != seen:
                seen, since = tag, time.monotonic()
            with suppress(FileExistsError, FileNotFoundError):
                if not tag or self._holder() in ("", name) or time.monotonic() - since > LEASE_SECONDS:
                    return self._write_lock(name, tag)
            if time.monotonic() > deadline:
                raise still_locked(self.url(_LOCK), self.lock_timeout)
            if not told:
                waiting()
                told = True
            time.sleep(0.25)

    def _write_lock(self, name: str, tag: str | None) -> str:
        asked, data = time.monotonic(), f"{name} {uuid.uuid4().hex}".encode()
        tag = self._replace(_LOCK, data, tag) if tag else self._put(_LOCK, data, IfNoneMatch="*")
        _held_until[self.root] = asked + LEASE_SECONDS
        return tag

    def _renew(self, name: str, tag: str, *, release: bool = False) -> str:
        """Extend the lease, or `release` the lock, and return the new ETag. Raises FileExistsError after a takeover."""
        holder = "" if release else name
        try:
            return self._write_lock(holder, tag)
        except FileExistsError:
            # After a write whose answer was lost, the lock is ours under an ETag that we were never told.
            # The ETag is asked for first, so that a takeover between the two questions fails the write.
            if (current := self._tag(_LOCK)) and self._holder() == name:
                return self._write_lock(holder, current)
            raise

    def _own_name(self) -> str:
        """Return the name to hold the S3 lock under, which is the same for every holder of the local lock file.

        A process can therefore take over at once from one that died on this machine.
        """
        facts = (self.local / _LOCK).stat()
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{_boot()} {facts.st_dev} {facts.st_ino} {self.local}").hex

    @contextmanager
    def lock(self, waiting: Callable[[], None]) -> Iterator[None]:
        deadline = time.monotonic() + self.lock_timeout / SECOND
        with file_lock(self.local / _LOCK, waiting, self.lock_timeout):
            name, done = self._own_name(), threading.Event()
            tags = [self._acquire(name, waiting, deadline)]
            with suppress(FileExistsError):
                self._put(_LOCK, b"", IfNoneMatch="*")
                raise LakeError("This S3 server ignores conditional writes", self.root, "Use one that has them.")

            def keep_renewing() -> None:
                while not done.wait(LEASE_SECONDS / 6):
                    with suppress(LakeError, OSError):
                        tags[0] = self._renew(name, tags[0])

            (renewer := threading.Thread(target=keep_renewing, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                renewer.join()
                with suppress(LakeError, OSError):
                    self._renew(name, tags[0], release=True)
                _held_until.pop(self.root, None)


_held_until: dict[str, float] = {}


@lru_cache(maxsize=1)
def _own_folder(_process: int) -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="meterlake-worker-")


def _with_own_folder(root: str, access: Access, lock_timeout: int) -> BucketStore:
    return BucketStore(Path(_own_folder(os.getpid()).name), root, access, lock_timeout)


def _boot() -> str:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text() if path.exists() else f"{os.uname().nodename} {uuid.getnode()}"
