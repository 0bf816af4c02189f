"""Reads and writes the framing of TFRecord files and TensorBoard events.

A record is its length and then its bytes, each followed by a checksum.
"""

from collections.abc import Iterator
from typing import IO

import google_crc32c


def frame_record(content: bytes) -> bytes:
    """Return the bytes of one TFRecord record with this content."""
    length = len(content).to_bytes(8, "little")
    return length + _checksum(length) + content + _checksum(content)


def read_records(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of each record in a TFRecord file. Raise `ValueError` if one is damaged."""
    while header := file.read(12):
        size = int.from_bytes(_strip_checksum(header, 8), "little")
        yield _strip_checksum(file.read(size + 4), size)


def _strip_checksum(block: bytes, size: int) -> bytes:
    """Return the first `size` bytes of a block, after checking the checksum that follows them."""
    if block[size:] != _checksum(block[:size]):
        raise ValueError("A record's checksum does not match.")
    return block[:size]


def _checksum(content: bytes) -> bytes:
    """Return the masked CRC-32C checksum that TFRecord uses."""
    crc = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
