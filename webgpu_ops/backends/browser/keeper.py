"""A program that runs Firefox, and ends it and removes its profile even if Python is killed.

Its arguments are Firefox's command, and its first line of input the preferences. Another line, the
end of the input or the end of its parent tells it to stop. It imports only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_TICK_SECONDS = 0.1
# Whatever Firefox would write outside its profile goes to these.
_FOLDERS = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR", "TEMP", "TMP")


def keep(command: list[str]) -> int:
    parent, told = os.getppid(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told.set())
    # Unbuffered, so that Python can exit while a thread still waits for a line.
    lines = os.fdopen(0, "rb", buffering=0)
    if not (preferences := lines.readline().strip()):
        return 0

    def listen() -> None:
        lines.readline()
        told.set()

    threading.Thread(target=listen, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="webgpu-ops-", ignore_cleanup_errors=True) as folder:
        Path(folder, "user.js").write_bytes(preferences)
        firefox = subprocess.Popen(
            [*command, "--headless", "--no-remote", "--wait-for-browser", "--profile", folder],
            stdin=subprocess.DEVNULL,
            env=os.environ | dict.fromkeys(_FOLDERS, folder),
            start_new_session=True,
        )
        # A forked child of Python's holds the input open, so its end is not always seen.
        while firefox.poll() is None and os.getppid() == parent and not told.wait(_TICK_SECONDS):
            pass
        _kill_family(firefox.pid)
        return abs(firefox.wait())


def _kill_family(process: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process)], capture_output=True)
    else:
        with contextlib.suppress(OSError):
            os.killpg(process, signal.SIGKILL)


if __name__ == "__main__":
    try:
        sys.exit(keep(sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
