"""A web server on loopback, for handlers to call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Echo(BaseHTTPRequestHandler):
    """Answers 201 with the request's body, or hangs up if that says to. Keeps the request."""

    received: list[tuple[str, str]] = []

    def do_POST(self) -> None:
        body = b""
        if length := self.headers["content-length"]:
            body = self.rfile.read(int(length))
        else:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.received.append((self.path, body.decode()))
        if body == b"hang up":
            return
        self.send_response(201)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Keeps thousands of requests out of the output."""


@contextmanager
def start_echo() -> Iterator[str]:
    """Yields its host and port."""
    Echo.received.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
