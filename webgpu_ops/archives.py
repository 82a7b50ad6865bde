"""Our .npz files: named arrays, and a header of JSON that holds the format's version."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .dtypes import Array
from .files import replacing

__all__: list[str] = []


class Unreadable(Exception):
    """The file is missing, damaged, or of another kind."""


def write_archive(
    path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array], *, compressed: bool = False
) -> None:
    # A zip's checksums leave out its list of members, so the header counts them.
    text = json.dumps({**header, "arrays": len(arrays)}, default=float)
    members: dict[str, Any] = {"header": text, **arrays}
    with replacing(path) as temporary, temporary.open("wb") as file:
        (np.savez_compressed if compressed else np.savez)(file, **members)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()
            }
    except Exception as error:  # zipfile, zlib and NumPy's parser of headers raise many kinds.
        raise Unreadable(str(error) or "it is cut short") from None
    try:
        header = json.loads(arrays.pop("header").item())
    except (KeyError, TypeError, ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or "format" not in header:
        raise Unreadable("webgpu-ops did not write it")
    if header.get("arrays", len(arrays)) != len(arrays):
        raise Unreadable(f"it has {len(arrays)} of its {header['arrays']} arrays")
    return header, arrays


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as file:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # Only a read to the end tests the checksum.
            raise ValueError(f"{name} is longer than its shape")
    return array
