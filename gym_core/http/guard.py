"""Who may use a server."""

import hmac
import ipaddress
from dataclasses import dataclass

from starlette.requests import Request

from gym_core.http.server import is_from_owner, is_loopback
from gym_core.http.site import Refusal

HEALTH_PATHS = ("/", "/health", "/healthz", "/livez", "/readyz")
_ONLY_IF_ALLOWED = "served only with +server_token or +allow_unauthenticated=true."


@dataclass(frozen=True)
class Guard:
    token: str | None = None
    open_to_others: bool = False
    """Whether other users and other machines are served without a token."""
    names: frozenset[str] = frozenset()
    """Host names, besides `localhost`, by which clients may reach it."""

    def check(self, request: Request, path: str) -> None:
        headers = request.headers
        # A browser says where a page comes from in every POST. No client of ours or of NeMo Gym's does.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise Refusal(403, "This server takes no requests from web pages.")
        is_health_check = path in HEALTH_PATHS and request.method == "GET"
        if self.token and not is_health_check:
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            # Anthropic's clients have a header of their own.
            keys = (offered if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
            if not any(hmac.compare_digest(key.encode(), self.token.encode()) for key in keys):
                raise Refusal(401, "Send the server's token in the header 'Authorization: Bearer TOKEN'.")
        elif not (self.token or self.open_to_others):
            peer, here = request.scope["client"][0], request.scope["server"][0]
            is_local = peer == here or is_loopback(peer)
            if not (is_local or is_health_check):
                raise Refusal(403, f"Another machine is {_ONLY_IF_ALLOWED}")
            if is_local and not is_from_owner(request.scope):
                raise Refusal(403, f"This server belongs to another user. Other users are {_ONLY_IF_ALLOWED}")
            # A web page can make its own name point here.
            if not (is_health_check or self._is_own_name(headers.get("host", "localhost"))):
                raise Refusal(403, "Reach this server by its address or as localhost, or give it a +server_token.")

    def _is_own_name(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()
        try:
            return name == "localhost" or name in self.names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
