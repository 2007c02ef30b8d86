"""An environment's tools over MCP. MCP's own sessions are not used, since an episode outlives its MCP connection."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from gym_core import jsonio
from gym_core.episode.environment_runner import names_in
from gym_core.errors import ToolError
from gym_core.http.site import Crash, Refusal
from gym_core.nemo.resources_routes import MCP_HEADER, Resources
from gym_core.placement.sessions import Session
from gym_core.schema.items import ToolCall


class McpTools:
    """An ASGI application for a resources server. The session is the one whose token `/seed_session` gave out."""

    def __init__(self, resources: Resources) -> None:
        self._sessions = resources.sessions
        server = Server(resources.name, on_list_tools=self._list, on_call_tool=self._call)
        self._manager = _manager(server, self._sessions.settings.max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._manager.handle_request(scope, receive, send)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._manager.run():
            yield

    def _session(self, context: Any) -> Session | None:
        key = context.request.headers.get(MCP_HEADER)
        return self._sessions.get(key) if key else None

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        session = self._sessions.find(context.request.headers.get(MCP_HEADER, ""))
        return _listing(session.seat.tools if session else self._sessions.traits.tools)

    async def _call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if not (session := self._session(context)):
                raise Refusal(409, f"Post the task to /seed_session, and send the header {MCP_HEADER} that it gives.")
            async with self._sessions.use(session, "tool"):
                result, _ = await session.seat.call(_tool_call(params), names_in(session.seat.tools))
        except (ToolError, Refusal) as error:
            return _result(str(error), is_error=True)
        except Crash:  # The session remembers it, and /verify reports it.
            return _result("The environment has failed.", is_error=True)
        return _result(result, is_error=False)


async def answer_once(
    specs: Iterable[Mapping[str, Any]],
    run: Callable[[ToolCall], Awaitable[str]],
    max_body_bytes: int,
    *exchange: Any,
) -> None:
    """Answer one ASGI request for these tools, and leave nothing running."""

    async def on_list(context: Any, params: Any) -> types.ListToolsResult:
        return _listing(specs)

    async def on_call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        return _result(await run(_tool_call(params)), is_error=False)

    manager = _manager(Server("gym", on_list_tools=on_list, on_call_tool=on_call), max_body_bytes)
    async with manager.run():
        await manager.handle_request(*exchange)


def _manager(server: Server, max_body_bytes: int) -> StreamableHTTPSessionManager:
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=max_body_bytes
    )


def _listing(specs: Iterable[Mapping[str, Any]]) -> types.ListToolsResult:
    tools = [
        types.Tool(
            name=spec["name"],
            description=spec.get("description"),
            input_schema=spec.get("parameters") or {"type": "object"},
        )
        for spec in specs
    ]
    return types.ListToolsResult(tools=tools)


def _tool_call(params: types.CallToolRequestParams) -> ToolCall:
    return ToolCall(params.name, jsonio.dumps(params.arguments or {}).decode())


def _result(text: str, is_error: bool) -> types.CallToolResult:
    content = types.TextContent(type="text", text=text.encode(errors="replace").decode())
    return types.CallToolResult(content=[content], is_error=is_error)
