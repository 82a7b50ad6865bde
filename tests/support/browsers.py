"""What the tests that need Chromium or Firefox share. conftest.py has their fixtures."""

import contextlib
import functools
import http.server
import os
import threading

import pytest

import webgpu_ops as wo
from webgpu_ops.backends import BROWSERS as BROWSERS
from webgpu_ops.backends.browser.chromium import CHROMIUM, running_chromium
from webgpu_ops.backends.browser.firefox import FIREFOX

SPIN = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<uniform> turns: u32;
@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u) {
    var value = x[0];
    for (var i = 0u; i < turns || turns == 0u; i++) { value = value * 1664525u + 1013904223u; }
    x[0] = value;
    if id.x + id.y == 0u { x[1] += 1u; }
}"""
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def need_browser(name):
    try:
        {"chromium": CHROMIUM, "firefox": FIREFOX}[name].find()
        import playwright  # noqa: F401
        import websockets  # noqa: F401
    except (wo.DeviceError, ImportError) as error:
        assert not os.environ.get("CI"), f"CI must install {name} and the test extras: {error}"
        pytest.skip(str(error))


def need_chromium():
    need_browser("chromium")


def link_of(context):
    return context._queue.device._link


@contextlib.contextmanager
def launched(name):
    need_browser(name)
    if name == "chromium":
        with running_chromium() as running:
            yield running.browser
    else:
        from firefox_tabs import driven_firefox

        with driven_firefox() as firefox:
            yield firefox


@contextlib.contextmanager
def new_tab(browser):
    """Playwright's Page, or a `firefox_tabs.Tab`. An uncaught error in it fails the test."""
    page, errors = browser.new_page(), []
    if hasattr(page, "set_default_timeout"):
        page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: errors.append(error))
    with contextlib.closing(page):
        yield page
    assert not errors, errors


class _Files(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def served(folder):
    """The address of a folder, ending in a slash. It is a page too, from which to import."""
    handler = functools.partial(_Files, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def screenshot(tab, path=None, *, width=1280, scheme="light"):
    """The whole page as a PNG. The tab keeps the width and the colour scheme."""
    tab.set_viewport_size({"width": width, "height": 800})
    tab.emulate_media(color_scheme=scheme)
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return tab.screenshot(path=path, full_page=True)
