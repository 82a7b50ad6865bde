"""The loopback server through which the page takes calls and returns replies.

A message is a JSON header's length in four bytes, the header, then raw bytes.
"""

import json
import secrets
import socketserver
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

SCRIPTS = Path(__file__).parent / "js"

_FILES = {
    "backend.html": "text/html",
    **{script.name: "text/javascript" for script in SCRIPTS.glob("*.js")},
}
_LENGTH = struct.Struct("<I")
_POLL_SECONDS = 1
_SKIPPED_BYTES = 1 << 14


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, on_reply: Callable[[dict[str, Any], list[bytearray]], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.on_reply = on_reply
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/backend.html"
        self._outbox: SimpleQueue[Sequence[bytes]] = SimpleQueue()
        self._handing = threading.Lock()
        self._handed = 0
        self._latest: Sequence[bytes] = []
        # Signs of life: each changes when the page asks for a call, or the device ends some work.
        self.polls = self.progress = 0
        threading.Thread(
            target=self.serve_forever, args=(0.1,), name="webgpu-ops-server", daemon=True
        ).start()

    def send(self, header: dict[str, Any], data: Sequence[bytes]) -> None:
        text = json.dumps(header, separators=(",", ":")).encode()
        self._outbox.put([_LENGTH.pack(len(text)), text, *data])

    def call_after(self, received: int) -> Sequence[bytes]:
        """The next call, if one comes soon. It is kept until the page has asked for a later one.

        A connection can break even on loopback, as when the machine joins another network.
        """
        with self._handing:
            if received == self._handed:
                self._latest = []
                with suppress(Empty):
                    self._latest = self._outbox.get(timeout=_POLL_SECONDS)
                    self._handed += 1
            return self._latest

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that dies breaks its connections; the link reports that better."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        name, _, query = self._resource().partition("?")
        if name == "next":
            self.server.polls += 1
            received, self.server.progress = map(int, query.split(","))
            self._respond(self.server.call_after(received))
        elif name in _FILES:
            self._respond([(SCRIPTS / name).read_bytes()], _FILES[name])
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        if self._resource() != "reply":
            self.send_error(404)
            return
        (length,) = _LENGTH.unpack(self._receive(_LENGTH.size))
        header = json.loads(self._receive(length))
        self.server.on_reply(header, [self._receive(size) for size in header["sizes"]])
        self._respond([])

    def log_message(self, format: str, *args: Any) -> None:
        """Paths hold the token, so they stay out of logs."""

    def _resource(self) -> str:
        """The path after the token; nothing, without the token."""
        token, _, name = self.path.removeprefix("/").partition("/")
        return name if secrets.compare_digest(token.encode(), self.server.token.encode()) else ""

    def _receive(self, size: int) -> bytearray:
        try:
            data = bytearray(size)
        except MemoryError:  # An empty part fails its own read, and no other.
            for start in range(0, size, _SKIPPED_BYTES):
                self.rfile.read(min(_SKIPPED_BYTES, size - start))
            return bytearray()
        if self.rfile.readinto(data) < size:
            raise ConnectionError("the reply was cut short")
        return data

    def _respond(self, parts: Sequence[bytes], kind: str = "application/octet-stream") -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.end_headers()
        self.wfile.writelines(parts)
