"""Write files so that a failure leaves the earlier one whole."""

import os
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .errors import ArgumentError

__all__: list[str] = []

T = TypeVar("T")

# Windows cannot replace a file that is open, or open one that is being replaced.
_PAUSES = [0.01] * 100 if os.name == "nt" else []


def once_free(use: Callable[..., T], *arguments: object) -> T:
    """Call it, and again for a second while another thread or program has the file."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return use(*arguments)
        time.sleep(pause)
    return use(*arguments)


def checked_path(path: Any, name: str) -> Path:
    with suppress(TypeError, ValueError):
        if (encoded := os.fsencode(path)) and b"\0" not in encoded:
            return Path(os.path.expanduser(path))
    raise ArgumentError(f"{name} must be a path, not {path!r}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, whose contents become those of `path` if the block ends normally.

    As with open(path, "wb"), links are followed, and a file keeps its permissions and owner.
    """
    try:
        if path.is_dir():
            raise ArgumentError(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        target = Path(os.path.realpath(path))
        earlier = path.stat() if path.exists() or target.is_symlink() else None
        if earlier and not os.access(path, os.W_OK):
            raise ArgumentError(f"cannot write {path}: Permission denied")
        # A rename would cut a hard link, replace a pipe or a device, or need a folder's permission.
        renames = earlier is None or (
            stat.S_ISREG(earlier.st_mode)
            and earlier.st_nlink <= 1
            and target.exists()  # An open file may have no name.
            and os.access(target.parent, os.W_OK)
        )
        folder = target.parent if renames else Path(tempfile.gettempdir())
        temporary = folder / f".{target.name[:40]}.{uuid.uuid4().hex}"
        try:
            temporary.touch(0o600 if earlier else 0o666)
            mode = (earlier or temporary.stat()).st_mode  # A writer may make the file anew.
            yield temporary
            if renames and _take_place(temporary, target, mode, earlier):
                return
            with temporary.open("rb") as whole, path.open("wb") as file:
                shutil.copyfileobj(whole, file)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from None


def _take_place(temporary: Path, target: Path, mode: int, earlier: os.stat_result | None) -> bool:
    """False if the earlier file has an owner that the new one cannot be given."""
    # Or a power cut could leave the new name on a file whose contents never arrived.
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    if earlier:
        own = temporary.stat()
        if (own.st_uid, own.st_gid) != (earlier.st_uid, earlier.st_gid):
            try:
                shutil.chown(temporary, earlier.st_uid, earlier.st_gid)
            except PermissionError:
                return False
        shutil.copystat(target, temporary)  # for access lists and other extended attributes
        os.utime(temporary)
    temporary.chmod(stat.S_IMODE(mode))
    once_free(os.replace, temporary, target)
    return True
