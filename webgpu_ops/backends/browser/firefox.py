"""Keep a headless Firefox open on a page. Its preferences do it all, so it needs no driver."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import platformdirs

from .programs import Program

FIREFOX = Program(
    name="Firefox",
    described="Firefox",
    package="firefox-esr",
    commands=("firefox", "firefox-esr"),
    on_mac=("Firefox.app/Contents/MacOS/firefox",),
    on_windows=("Mozilla Firefox/firefox.exe",),
)
PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    # Nothing leaves the machine: no name is resolved, and no proxy resolves one for it.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.auto": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    # Ours is the only page, even in a new profile.
    "browser.aboutwelcome.enabled": False,
    "browser.preonboarding.enabled": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.shell.checkDefaultBrowser": False,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    # Tensors pass through HTTP, and are no more to be kept on disk than a history is.
    "browser.cache.disk.enable": False,
    "places.history.enabled": False,
    # For timestamps and timers that are not rounded.
    "privacy.reduceTimerPrecision": False,
}
# Firefox then quits when the page's process crashes, and shows no dialog.
_CRASH_SETTINGS = ("MOZ_CRASHREPORTER", "MOZ_CRASHREPORTER_NO_REPORT", "MOZ_CRASHREPORTER_SHUTDOWN")
# A missing library is named on the last line but one.
_LAST_LINES = 2
_KEEPER = Path(__file__).with_name("keeper.py")


class RunningFirefox:
    def __init__(self, keeper: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        self._keeper, self._log = keeper, log

    @property
    def process(self) -> int:
        return self._keeper.pid

    def show(self, url: str) -> str:
        # Not on the command line, where other users could read the token.
        preferences = PREFERENCES | {"browser.startup.homepage": url}
        lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in preferences.items()]
        self._tell(" ".join(lines))
        return ""

    def check(self) -> None:
        if (status := self._keeper.poll()) is not None:
            said = " ".join(self.output().strip().splitlines()[-_LAST_LINES:])
            raise ChildProcessError(f"exit status {status}" + f", after {said!r}" * bool(said))

    def output(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def kill(self) -> None:
        self._tell("")

    def _tell(self, line: str) -> None:
        assert self._keeper.stdin
        with contextlib.suppress(OSError, ValueError):  # It has ended already.
            self._keeper.stdin.write(f"{line}\n".encode())


@contextlib.contextmanager
def running_firefox(*flags: str) -> Iterator[RunningFirefox]:
    command = [sys.executable, "-I", "-S", str(_KEEPER), FIREFOX.find(), *flags]
    # Mesa keeps compiled shaders under the home folder, which the keeper replaces.
    environment = {"MESA_SHADER_CACHE_DIR": platformdirs.user_cache_dir(), **os.environ}
    with (
        tempfile.TemporaryFile("a+b") as log,
        subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment | dict.fromkeys(_CRASH_SETTINGS, "1"),
            # Ctrl-C is for Python, which may well carry on.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as keeper,
    ):
        running = RunningFirefox(keeper, log)
        try:
            yield running
        finally:
            running.kill()
