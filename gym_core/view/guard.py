"""Who may read from the viewer: its owner's programs and whoever has its shared address, but no other site's page."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gym_core.http.server import is_from_owner

POLICY = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
"""What the served page and a report share. With trusted types required, no string can be parsed as markup."""

_NOT_THE_OWNER = (
    "This connection does not come from the user who started the viewer. That user can run gym view --share, which "
    "prints an address that works from any account or port forwarder."
)
_HEADERS = {
    "content-security-policy": f"{POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        """With a key, anyone may read below the path `/KEY/`."""
        self._app = app
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        first, _, rest = scope["path"][1:].partition("/")
        has_key = self._key is not None and hmac.compare_digest(first.encode(), self._key.encode())
        if has_key:
            scope = {**scope, "path": f"/{rest}"}
        await (_refusal(scope, has_key) or self._app)(scope, receive, send_with_headers)


def _refusal(scope: Scope, has_key: bool) -> PlainTextResponse | None:
    if not (has_key or is_from_owner(scope)):
        return PlainTextResponse(_NOT_THE_OWNER, 403)
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    if scope["method"] != "GET":
        return PlainTextResponse("The viewer only reads.", 405, {"allow": "GET"})
    # Any other name is a site's own, made to point here. The port is free, because a tunnel changes it.
    if not re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", host):
        return PlainTextResponse("Open the viewer as localhost or 127.0.0.1.", 403)
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    foreign |= headers.get("origin", f"http://{host}") != f"http://{host}"
    followed_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    if foreign and not followed_link:
        return PlainTextResponse("The viewer takes no requests from other sites.", 403)
    return None
