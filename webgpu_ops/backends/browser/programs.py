"""What the launchers of Chromium and Firefox share: finding a browser, and its running form."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple, Protocol

from ...errors import DeviceError

_WINDOWS_ROOTS = ("LOCALAPPDATA", "PROGRAMFILES", "PROGRAMFILES(X86)")


class Running(Protocol):
    """A headless browser. Only `kill` may be called from other threads than the one it began on."""

    @property
    def process(self) -> int: ...

    def show(self, url: str) -> str:
        """Opens the browser's one page. Returns its version, unless only the page can tell."""

    def check(self) -> None:
        """Raises if the browser or its page has crashed."""

    def kill(self) -> None: ...


class Program(NamedTuple):
    """The names under which a browser is installed."""

    name: str
    described: str  # with the others that would do
    package: str  # Debian's
    commands: tuple[str, ...]
    on_mac: tuple[str, ...]
    on_windows: tuple[str, ...]

    @property
    def variable(self) -> str:
        return f"WEBGPU_OPS_{self.name.upper()}"

    def find(self) -> str:
        if chosen := os.environ.get(self.variable, "").strip().strip('"'):
            if found := shutil.which(os.path.expanduser(chosen)):
                return found
            raise DeviceError(
                f"{self.variable} is {chosen!r}, which is not a program; "
                f"set it to the executable of {self.described}, or unset it"
            )
        for candidate in (*self.commands, *self._usual_places()):
            if found := shutil.which(candidate):
                return found
        raise DeviceError(
            f"no {self.described} was found. Install one (on Debian, `sudo apt-get install "
            f"{self.package}`), or set {self.variable} to its executable."
        )

    def cannot_start(self, cause: str) -> DeviceError:
        return DeviceError(
            f"cannot start {self.find()}: {cause}. Check that it runs, "
            f"or set {self.variable} to another {self.described}."
        )

    def _usual_places(self) -> list[str]:
        if sys.platform == "darwin":
            roots = Path("/Applications"), Path.home() / "Applications"
            return [str(root / program) for program in self.on_mac for root in roots]
        folders = filter(None, map(os.environ.get, _WINDOWS_ROOTS))
        return [str(Path(folder, program)) for folder in folders for program in self.on_windows]
