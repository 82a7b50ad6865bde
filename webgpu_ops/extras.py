"""Import what an optional extra brings, or say how to install it."""

import json
import os
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from .errors import Error

__all__: list[str] = []

_PROJECT = "webgpu-ops"


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(
            f"{error}. To install the '{extra}' extra, run: {install_command(extra)}"
        ) from None


def install_command(extra: str) -> str:
    """For this interpreter, and from where this copy came. The project's name is on no index."""
    from importlib import metadata  # Slow to import, and needed only here.

    pip = [sys.executable, "-m", "pip", "install"]
    try:
        installed = metadata.distribution(_PROJECT)
    except metadata.PackageNotFoundError:
        return _joined([*pip, "--editable", f"{Path(__file__).parent.parent}[{extra}]"])
    if (installed.read_text("INSTALLER") or "").strip() == "uv":
        pip = ["uv", "pip", "install", "--python", sys.executable]
    marker = re.compile(rf"""\s*;\s*extra == ['"]{re.escape(extra)}['"]""")
    packages = [marker.sub("", each) for each in installed.requires or () if marker.search(each)]
    return _joined([*pip, *(_source(installed.read_text("direct_url.json"), extra) or packages)])


def _source(direct_url: str | None, extra: str) -> list[str]:
    """What to hand to pip, by PEP 610's record of the install; nothing if that is gone."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    if direct_url is None:
        return []
    origin = json.loads(direct_url)
    url = origin["url"]
    path = url2pathname(urlsplit(url).path) if url.startswith("file:") else None
    if path and not os.path.exists(path):
        return []
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif path:
        editable = origin.get("dir_info", {}).get("editable", False)
        return [*["--editable"] * editable, f"{path}[{extra}]"]
    return [f"{_PROJECT}[{extra}] @ {url}"]


def _joined(words: list[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:\\-]+", word) else f'"{word}"' for word in words)
