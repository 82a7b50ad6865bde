"""Tabs in an installed Firefox, through WebDriver BiDi, with the names of Playwright's methods."""

import base64
import contextlib
import itertools
import json
import re
import time
from pathlib import Path

from websockets.sync.client import connect

from webgpu_ops.backends.browser.firefox import running_firefox

SECONDS = 300
# JSON as Python reads it, with NaN and the infinities. Typed arrays become lists.
WRITE = """function write(value) {
  if (["number", "bigint"].includes(typeof value)) return String(value);
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return `[${Array.from(value, write)}]`;
  if (!value || typeof value !== "object") return JSON.stringify(value) ?? "null";
  return `{${Object.entries(value).map(([key, each]) => `${write(key)}:${write(each)}`)}}`;
}"""


class ScriptError(Exception):
    pass


@contextlib.contextmanager
def driven_firefox():
    # Only a preference sets the colour scheme, and only the browser's own window can change one.
    with running_firefox("--remote-debugging-port=0", "--remote-allow-system-access") as running:
        running.show("about:blank")
        deadline = time.monotonic() + SECONDS
        while not (found := re.search(r"listening on (ws://\S+)\s", running.output())):
            running.check()
            assert time.monotonic() < deadline, running.output()
            time.sleep(0.05)
        options = {"proxy": None, "max_size": None, "ping_interval": None, "open_timeout": SECONDS}
        with connect(f"{found[1]}/session", **options) as socket:
            yield Firefox(socket)


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.error_handlers = {}
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])

    def new_page(self):
        return Tab(self)

    def send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(SECONDS))).get("id") != number:
            entry = message.get("params", {})
            uncaught = entry.get("type") == "javascript" and entry["level"] == "error"
            if uncaught and (handle := self.error_handlers.get(entry["source"].get("context"))):
                handle(entry["text"])
        if message["type"] == "error":
            raise ScriptError(f"{method}: {message['message']}")
        return message["result"]

    def run(self, context, script):
        options = {"target": {"context": context}, "awaitPromise": True, "userActivation": True}
        outcome = self.send("script.evaluate", expression=script, **options)
        if outcome["type"] == "exception":
            raise ScriptError(outcome["exceptionDetails"]["text"])
        return outcome["result"]


class Tab:
    def __init__(self, firefox):
        self._firefox = firefox
        self._context = firefox.send("browsingContext.create", type="tab")["context"]
        self.set_viewport_size({"width": 1280, "height": 720})
        self.emulate_media(color_scheme="light")

    def goto(self, url):
        self._send("browsingContext.navigate", url=url, wait="complete")

    def evaluate(self, expression, arg=None):
        """An expression's value, awaited. A function is called with `arg` first."""
        call = f"(value) => typeof value === 'function' ? value({json.dumps(arg)}) : value"
        script = f"Promise.resolve(\n{expression.strip().rstrip(';')}\n).then({call}).then({WRITE})"
        return json.loads(self._firefox.run(self._context, script)["value"])

    def on(self, event, handle):
        assert event == "pageerror"
        self._firefox.error_handlers[self._context] = handle

    def set_input_files(self, selector, path):
        found = self._firefox.run(self._context, f"document.querySelector({json.dumps(selector)})")
        self._send("input.setFiles", element={"sharedId": found["sharedId"]}, files=[str(path)])

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", viewport=size)

    def emulate_media(self, *, color_scheme):
        window = self._firefox.send("browsingContext.getTree", **{"moz:scope": "chrome"})
        name, value = "layout.css.prefers-color-scheme.content-override", color_scheme == "light"
        script = f"Services.prefs.setIntPref('{name}', {value:d})"
        self._firefox.run(window["contexts"][0]["context"], script)

    def screenshot(self, *, path=None, full_page=False):
        origin = "document" if full_page else "viewport"
        data = self._send("browsingContext.captureScreenshot", origin=origin)["data"]
        picture = base64.b64decode(data)
        if path:
            Path(path).write_bytes(picture)
        return picture

    def close(self):
        self._send("browsingContext.close")

    def _send(self, method, **params):
        return self._firefox.send(method, context=self._context, **params)
