"""Write files so that a failure leaves the earlier one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import ArgumentError

__all__: list[str] = []


def checked_path(path: Any, name: str) -> Path:
    with suppress(TypeError, ValueError):
        if (encoded := os.fsencode(path)) and b"\0" not in encoded:
            return Path(os.path.expanduser(path))
    raise ArgumentError(f"{name} must be a path, not {path!r}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block ends normally."""
    temporary = path.parent / f".{path.name[:40]}.{uuid.uuid4().hex}"
    try:
        if path.is_dir():
            raise ArgumentError(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            # Or a power cut could leave the new name on a file whose contents never arrived.
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from None
