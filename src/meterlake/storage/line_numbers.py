"""Packs the readings' line numbers, in Parquet's encoding DELTA_BINARY_PACKED.

A point's lines lie about equally far apart, and then jump back for the next point. pyarrow packs the steps into as few
bits as that jump allows, which leaves zstd nothing to find: 2.6 bytes a reading once some rows are missing. The same
steps in whole bytes shrink to 0.9. See https://parquet.apache.org/docs/file-format/data-pages/encodings/.
"""

import numpy as np
import pyarrow as pa

from meterlake.frames.arrays import Array
from meterlake.storage import thrift
from meterlake.storage.splicing import Page

_MINIBLOCK, _MINIBLOCKS = 256, 8
"""As DuckDB writes them, so that readers have met these sizes."""
_BLOCK = _MINIBLOCK * _MINIBLOCKS


def page(lines: Array) -> Page:
    steps = np.diff(lines)
    least = int(steps.min()) if len(steps) else 0
    width = (int(steps.max(initial=least) - least).bit_length() + 7) // 8
    header, block_header = bytearray(), bytearray()
    for count in (_BLOCK, _MINIBLOCKS, len(lines)):
        thrift.write_varint(count, header)
    thrift.write_signed(int(lines[0]), header)
    thrift.write_signed(least, block_header)
    block_header += bytes([8 * width] * _MINIBLOCKS)
    padding = -len(steps) % _BLOCK
    above_least = np.zeros(len(steps) + padding, "<i8")
    np.subtract(steps, least, out=above_least[: len(steps)])
    blocks = np.empty((len(above_least) // _BLOCK, len(block_header) + _BLOCK * width), np.uint8)
    blocks[:, : len(block_header)] = np.frombuffer(block_header, np.uint8)
    for byte in range(width):
        blocks[:, len(block_header) + byte :: width] = above_least.view(np.uint8)[byte::8].reshape(-1, _BLOCK)
    # The last block leaves out the miniblocks that it does not need.
    plain = b"".join([header, blocks.ravel()[: blocks.size - padding // _MINIBLOCK * _MINIBLOCK * width].data])
    return Page(pa.Codec("zstd", 1).compress(plain, asbytes=True), len(plain))
