"""Makes vLLM and vllm-router ask for the key in VLLM_API_KEY on every route that uses the model.

Each job gets a copy of this file, which runs on the service's own Python and so imports nothing of gym-core.
"""

import hmac
import importlib
import os
import sys
from typing import Any


class RequireKey:
    """ASGI middleware for `vllm serve --middleware`. vLLM's own check leaves routes such as /invocations open."""

    def __init__(self, app: Any) -> None:
        self._app, self._key = app, os.environb.get(b"VLLM_API_KEY", b"")
        self._open_paths = {"/health", "/metrics", os.environ.get("GYM_HEALTH_PATH")}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or self._is_allowed(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": b'{"error": "This server needs its API key."}'})

    def _is_allowed(self, scope: Any) -> bool:
        if scope.get("method") == "GET" and scope["path"] in self._open_paths:
            return True
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return bool(self._key) and scheme.lower() == b"bearer" and hmac.compare_digest(given, self._key)


def run_router() -> None:
    """Run vllm-router's Python launcher, which has no flag for the key check and ignores API_KEY_VALIDATION_URLS."""
    launcher = importlib.import_module("vllm_router.launch_router")
    options = launcher.parse_router_args(sys.argv[1:])
    options.api_key = os.environ["OPENAI_API_KEY"]
    options.api_key_validation_urls = os.environ["API_KEY_VALIDATION_URLS"].split(",")
    launcher.launch_router(options)


if __name__ == "__main__":
    run_router()
