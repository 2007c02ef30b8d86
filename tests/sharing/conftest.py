import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class Site(ThreadingHTTPServer):
    """A web server. `pages` maps a path to a text, bytes, a file, a status, or a function that answers by itself."""

    daemon_threads = True

    def __init__(self, pages):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.requests, self.bytes_sent, self.has_ranges = pages, [], 0, True
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Say nothing when the client hangs up on an endless answer."""

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        page = self.server.pages.get(self.path, 404)
        if callable(page):
            return page(self)
        if isinstance(page, int):
            return self.send_error(page)
        data = page.read_bytes() if isinstance(page, Path) else page.encode() if isinstance(page, str) else page
        span = self.server.has_ranges and re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if span else 200)
        if span:
            start, end = (int(span[1]), int(span[2]) + 1) if span[1] else (max(0, len(data) - int(span[2])), len(data))
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
            data = data[start:end]
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.server.bytes_sent += len(data)
        return self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    """`site(pages)` starts a `Site` on loopback."""
    sites = []

    def start(pages):
        sites.append(Site(pages))
        return sites[-1]

    yield start
    for one in sites:
        one.stop()
