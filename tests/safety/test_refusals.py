"""A server's reason for refusing a request may repeat the token that it was sent."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gym_core import GymError
from gym_core.http.client import ServerAddress, ServerClient

TOKEN = "Zq7xK2mV9pL4wR8tN3bY6cD1"


@pytest.mark.parametrize("padding", [0, 294])
def test_a_refusal_shows_no_part_of_the_token(padding):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b"." * padding + self.headers["Authorization"].split()[1].encode())

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request).start()
        link = ServerClient(ServerAddress("it", f"http://127.0.0.1:{server.server_port}"), TOKEN, 10)
        with pytest.raises(GymError, match="refuses us") as refusal:
            link.ask("/")
        link.close()
    assert str(refusal.value).endswith("****")
    assert TOKEN[:4] not in str(refusal.value)
