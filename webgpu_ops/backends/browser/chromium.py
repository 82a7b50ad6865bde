"""Keep a headless Chromium open on a page, through Playwright."""

import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import ArgumentError, DeviceError, Error
from ...extras import require
from .programs import Program

CHROMIUM = Program(
    name="Chromium",
    described="Chromium, Chrome or Edge",
    package="chromium",
    commands=(
        "chromium",
        "chromium-browser",
        "google-chrome",
        "chrome",
        "microsoft-edge",
        "msedge",
    ),
    on_mac=tuple(
        f"{app}.app/Contents/MacOS/{app}" for app in ("Chromium", "Google Chrome", "Microsoft Edge")
    ),
    on_windows=(
        "Chromium/Application/chrome.exe",
        "Google/Chrome/Application/chrome.exe",
        "Microsoft/Edge/Application/msedge.exe",
    ),
)
SANDBOX_VARIABLE = "WEBGPU_OPS_CHROMIUM_SANDBOX"

_FLAGS = (
    "--enable-unsafe-webgpu",
    # For an adapter's name and kind, and timestamps that are not rounded.
    "--enable-webgpu-developer-features",
    # Headless Chromium would otherwise leave a real GPU unused.
    "--enable-gpu",
    # It takes a long compilation for a hang. The link keeps its own watch.
    "--disable-gpu-watchdog",
    "--disable-background-networking",
    "--disable-component-update",
    # The address bar's pages take a second of CPU time to load, though nothing shows them. This
    # list replaces Playwright's, so it repeats those of its entries that use the network.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,AimEnabled,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# On Linux, WebGPU gets a real GPU only when Chromium itself draws through Vulkan.
_VULKAN_FLAGS = ("--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface")
# Shorter than the link's patience, because only Playwright can end what has not yet answered.
_LAUNCH_SECONDS = 80

_forks = 0


@dataclass
class RunningChromium:
    browser: Any  # Playwright's, and so for the thread that made it only
    process: int
    _page: Any = None

    def show(self, url: str) -> str:
        self._page = self.browser.new_page()
        self._page.goto(url, timeout=0)
        return str(self.browser.version)

    def check(self) -> None:
        self._page.wait_for_timeout(1)

    def kill(self) -> None:
        """Playwright gives the browser a process group, except on Windows."""
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.kill(self.process, signal.SIGTERM)
            elif (group := os.getpgid(self.process)) != os.getpgrp():
                os.killpg(group, signal.SIGKILL)


def gpu_needs_vulkan() -> bool:
    devices = Path("/dev")
    return sys.platform == "linux" and any([*devices.glob("dri/render*"), *devices.glob("nvidia*")])


@contextlib.contextmanager
def running_chromium(*, vulkan: bool = False) -> Iterator[RunningChromium]:
    executable, sandbox = CHROMIUM.find(), _wants_sandbox()
    try:
        api = require("playwright.sync_api", "browser")
    except Error as error:
        raise DeviceError(str(error)) from None
    with _playwright(api) as playwright:
        try:
            browser = playwright.chromium.launch(
                executable_path=executable,
                args=[*_FLAGS, *(_VULKAN_FLAGS if vulkan else ())],
                chromium_sandbox=sandbox,
                timeout=1000 * _LAUNCH_SECONDS,
                handle_sigint=False,  # Ctrl-C is for Python, which may well carry on.
            )
        except api.Error as error:
            if sandbox and re.search("sandboxing failed|usable sandbox", str(error), re.IGNORECASE):
                raise DeviceError(
                    f"{executable} cannot set up its sandbox, as happens in containers. To run it "
                    f"without one, set {SANDBOX_VARIABLE}=0."
                ) from None
            cause = str(error).splitlines()[0].removeprefix("BrowserType.launch: ").rstrip(".")
            raise CHROMIUM.cannot_start(cause) from None
        with contextlib.closing(browser):
            found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")
            main = next(each for each in found["processInfo"] if each["type"] == "browser")
            yield RunningChromium(browser, main["id"])


def _wants_sandbox() -> bool:
    """Chromium refuses to start one as root."""
    setting = os.environ.get(SANDBOX_VARIABLE, "").strip()
    if setting not in ("", "0", "1"):
        raise ArgumentError(f"{SANDBOX_VARIABLE} must be 0 or 1, not {setting!r}")
    return setting == "1" if setting else sys.platform == "win32" or os.geteuid() != 0


@contextlib.contextmanager
def _playwright(api: ModuleType) -> Iterator[Any]:
    """Its driver ends when its input does, which never happens while a forked child holds it."""
    others, forks = _children(), _forks
    with api.sync_playwright() as playwright:
        drivers = _children() - others
        try:
            yield playwright
        finally:
            for driver in drivers & _children() if _forks > forks else ():
                os.kill(driver, signal.SIGKILL)


def _children() -> set[int]:
    """The processes that this thread started. Only Linux tells, and only there is fork usual."""
    try:
        return set(map(int, Path("/proc/thread-self/children").read_text().split()))
    except OSError:
        return set()


def _count_fork() -> None:
    global _forks
    _forks += 1


if sys.platform == "linux":
    os.register_at_fork(after_in_parent=_count_fork)
