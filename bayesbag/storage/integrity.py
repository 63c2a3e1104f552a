"""Checksums of what a file holds, and the error for a file that is damaged or was edited."""

import zlib
from collections.abc import Mapping

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.validate import FilePath

_FIRST_FORMAT_WITH_CHECKSUMS = 3


def compute_checksum(text: str, arrays: Mapping[str, Array]) -> str:
    """Return the CRC-32 of ``text``, and of the numeric arrays' names, shapes and values.

    It detects accidents. Nothing relies on it for safety, since anyone can compute it.
    """
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        if array.dtype.kind in "biuf":
            checksum = zlib.crc32(f"{name} {array.shape}".encode(), checksum)
            values = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            checksum = zlib.crc32(values.ravel().data, checksum)
    return f"{checksum:08x}"


def check_checksum(checksum: object, text: str, arrays: Mapping[str, Array], version: int) -> None:
    if checksum is None and version < _FIRST_FORMAT_WITH_CHECKSUMS:
        return
    if str(checksum) != compute_checksum(text, arrays):
        raise ValueError("its checksum does not match its content")


def describe_error(error: Exception) -> str:
    """Return the cause as a clause. A ``KeyError`` alone gives only the key."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")


def make_damage_error(path: FilePath, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged or was edited: {describe_error(error)}. Restore the file from a copy, "
        "or fit and save the result again."
    )
