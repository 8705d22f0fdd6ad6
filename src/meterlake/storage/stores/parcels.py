"""Passes data from one worker's step to a later one, through files in `_work/` that last for one transaction."""

import hashlib
import pickle
import uuid
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from meterlake.core.errors import LakeError
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction

FOLDER = "_work"
Content = TypeVar("Content")


@dataclass(frozen=True)
class Parcel(Generic[Content]):
    """A reference to an object that `pack` has stored. The coordinator can hold it, however large the object is."""

    store: ObjectStore
    path: str
    size: int
    sha256: str
    """The checksum that `open` verifies. Unpickling can run code, so only the bytes that were packed are unpickled."""

    def open(self) -> Content:
        data = self.store.read(self.path)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            remedy = "Run it again. Nothing has been lost."
            raise LakeError("A worker's file has changed since it was written", self.store.url(self.path), remedy)
        return pickle.loads(pa.decompress(data, self.size, "lz4"))


def pack(transaction: Transaction, content: Content) -> Parcel[Content]:
    """Pickle `content` into a temporary file of `transaction`, and return a `Parcel` that can load it again."""
    plain, path = pickle.dumps(content, protocol=5), f"{FOLDER}/{uuid.uuid4().hex[:20]}.parcel"
    data = memoryview(pa.compress(plain, "lz4"))
    transaction.written.add(path)
    transaction.store.write(path, data)
    return Parcel(transaction.store, path, len(plain), hashlib.sha256(data).hexdigest())
