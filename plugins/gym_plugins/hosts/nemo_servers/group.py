"""Runs several NeMo Gym servers as one program, and sends each model call of their agent to its episode.

The run's requests come to this process, which passes them on to one of the servers. An agent finds its models here too.
A call names its episode by NeMo Gym's `/ng-rollout/ID` before the path, or by the header that launcher.py adds.

This file runs as a script on a server's own Python, which does not have gym-core.
"""

import asyncio
import contextlib
import functools
import json
import os
import re
import runpy
import secrets
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

_HOST = "127.0.0.1"
_EPISODE_HEADER = "X-Gym-Episode"
_EPISODE_ID = re.compile(r"gym-[0-9a-f]{24}")
_MODEL_PATH = re.compile(r"(?:/ng-rollout/(?P<id>[^/]+)(?:/training-token-capture)?)?(?P<path>/.*)")
_GRACE_SECONDS = 5
_UNTIED = (
    "The agent called its {role} model at {path} without saying for which episode, so the call could not be recorded. "
    "It must use its server_client, or the URL that resolve_model_base_url gives for its rollout id."
)
_UNSANDBOXED = (
    "The agent starts the program {name} outside any sandbox, and the model may decide what that does. To let it run "
    "with your rights, set +environment_options.sandbox=false."
)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


@dataclass
class _Episode:
    urls: Mapping[str, str]
    key: str
    fault: "asyncio.Future[str]"


class Router:
    """Passes the run's requests to one server, and an agent's model calls to the episodes that are open."""

    def __init__(self, session: aiohttp.ClientSession, target: int, has_agent: bool) -> None:
        self._session = session
        self._target = f"http://{_HOST}:{target}"
        self._has_agent = has_agent
        self._episodes: dict[str, _Episode] = {}

    async def from_run(self, request: web.BaseRequest) -> web.Response:
        body = await request.content.read()
        if self._has_agent and (request.method, request.path) == ("POST", "/run"):
            return await self._play(json.loads(body))
        headers = {name: request.headers[name] for name in ("Cookie",) if name in request.headers}
        return await self._send(request.method, self._target + request.raw_path, body, headers)

    async def from_agent(self, role: str, request: web.BaseRequest) -> web.Response:
        parts = _MODEL_PATH.fullmatch(request.raw_path)
        assert parts
        named = _EPISODE_ID.match(parts["id"] or "") or _EPISODE_ID.match(request.headers.get(_EPISODE_HEADER, ""))
        body = await request.content.read()
        if request.method != "POST" and not named:  # Only a POST asks a model for a turn.
            return web.json_response({"status": "ok"}, status=200 if parts["path"] == "/" else 404)
        if not named or parts["path"].startswith("/unrecorded/"):
            # An agent may swallow the error, and any open episode may be the one that lacks this answer.
            is_program = request.path.startswith("/unsandboxed/")
            reason = (_UNSANDBOXED if is_program else _UNTIED).format(
                role=role, path=request.path, name=request.url.name
            )
            print(reason, file=sys.stderr)
            for one in self._episodes.values():
                if not one.fault.done():
                    one.fault.set_result(reason)
            return _error(400, reason)
        if not (episode := self._episodes.get(named[0])):
            return _error(410, "The episode is over.")
        headers = {"Authorization": f"Bearer {episode.key}"}
        return await self._send(request.method, episode.urls[role] + parts["path"], body, headers)

    async def _play(self, row: dict[str, Any]) -> web.Response:
        name, models = f"gym-{secrets.token_hex(12)}", row.pop("_gym")
        episode = self._episodes[name] = _Episode(models["urls"], models["key"], asyncio.Future())
        body = json.dumps(row).encode()
        playing = asyncio.create_task(self._send("POST", f"{self._target}/run", body, {_EPISODE_HEADER: name}))
        try:
            await _first_of(playing, episode.fault)
            return _error(500, episode.fault.result()) if episode.fault.done() else playing.result()
        finally:
            playing.cancel()
            del self._episodes[name]

    async def _send(self, method: str, url: str, body: bytes, headers: dict[str, str]) -> web.Response:
        """Return the reply to a request. Every error is a reply too, since NeMo Gym retries a lost one for ever."""
        headers = headers | {"Content-Type": "application/json"}
        try:
            async with self._session.request(method, url, data=body, headers=headers, allow_redirects=False) as reply:
                kept = [pair for pair in reply.headers.items() if pair[0].lower() in ("content-type", "set-cookie")]
                return web.Response(status=reply.status, body=await reply.read(), headers=kept)
        except (aiohttp.ClientError, OSError) as error:
            return _error(502, f"No reply from {url} ({type(error).__name__}).")


async def _first_of(*futures: "asyncio.Future[Any]") -> Any:
    done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    return done.pop()


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)


async def _listen(port: int, handler: Handler, peer_uid: Callable[..., int | None]) -> asyncio.Server:
    """Serve a port to this user alone. A caller that hangs up cancels its request."""
    make_protocol = web.Server(handler, handler_cancellation=True, access_log=None)

    class Checked(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            client, server = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
            if not client or peer_uid(client, server) != os.geteuid():
                transport.abort()
                return
            transport.set_protocol(protocol := make_protocol())
            protocol.connection_made(transport)

    return await asyncio.get_running_loop().create_server(Checked, _HOST, port, backlog=4096)


async def _accepting(port: int, listener_uid: Callable[..., int | None]) -> None:
    """Return once this user listens on the port."""
    while True:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(_HOST, port)
            writer.close()
            if writer.get_extra_info("sockname")[1] != port and listener_uid(_HOST, port) in (None, os.geteuid()):
                return
        await asyncio.sleep(0.05)


async def run(settings: Mapping[str, Any], servers: list[dict[str, Any]]) -> int:
    """Serve until one of the servers ends. The others then end too, since the episodes' state is spread over all."""
    peers = runpy.run_path(settings["peers"])
    # A connection is not kept for as long as any server keeps it, so none is reused just as it closes.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
    session = aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
    )
    router, listeners = Router(session, settings["target"], bool(settings["roles"])), []
    for role, port in settings["roles"].items():
        listeners.append(await _listen(port, functools.partial(router.from_agent, role), peers["peer_uid"]))
    children = [
        await asyncio.create_subprocess_exec(*one["command"], cwd=one["folder"], env=os.environ | one["variables"])
        for one in servers
    ]
    ends = {asyncio.create_task(child.wait()): one["name"] for child, one in zip(children, servers, strict=True)}
    # The servers get this signal too, as they are in the same process group. They must have time to end.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)
    ready = asyncio.gather(*(_accepting(one["port"], peers["listener_uid"]) for one in servers))
    await _first_of(ready, *ends)
    if ready.done():
        listeners.append(await _listen(settings["port"], router.from_run, peers["peer_uid"]))
    first = await _first_of(*ends)
    status: int = first.result()
    print(f"'{ends[first]}' ended with {f'signal {-status}' if status < 0 else f'status {status}'}.", flush=True)
    if status in (0, -signal.SIGTERM):
        await asyncio.wait(ends, timeout=_GRACE_SECONDS)
    return abs(status)


def main() -> None:
    names = sorted(name for name in os.environ if name.startswith("GYM_NEMO_SERVER_"))
    servers = [json.loads(os.environ.pop(name)) for name in names]
    # Nothing is cleaned up, so that the open requests fail at once. The run kills what is left of the process group.
    os._exit(asyncio.new_event_loop().run_until_complete(run(json.loads(sys.argv[1]), servers)))


if __name__ == "__main__":
    main()
