"""The tools of a resources server over MCP, in the session that `/seed_session` has opened."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from mcp import types
from mcp.server import Server
from starlette.types import Receive, Scope, Send

from gym_core.episode.environment_runner import tool_names
from gym_core.errors import ToolError
from gym_core.gateway.mcp import session_manager, tool_call_in, tool_listing, tool_result
from gym_core.http.site import Crash, Refusal
from gym_core.nemo.resources_routes import MCP_HEADER, ResourcesRoutes
from gym_core.placement.sessions import Session


class McpTools:
    """An ASGI application for a resources server. The session is the one whose token `/seed_session` gave out."""

    def __init__(self, resources: ResourcesRoutes) -> None:
        self._sessions = resources.sessions
        server = Server(resources.name, on_list_tools=self._list, on_call_tool=self._call)
        self._manager = session_manager(server, self._sessions.settings.max_body_bytes)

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
        return tool_listing(session.runner.tools if session else self._sessions.traits.tools)

    async def _call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if not (session := self._session(context)):
                raise Refusal(409, f"Post the task to /seed_session, and send the header {MCP_HEADER} that it gives.")
            async with self._sessions.use(session, "tool"):
                result, _ = await session.runner.call(tool_call_in(params), tool_names(session.runner.tools))
        except (ToolError, Refusal) as error:
            return tool_result(str(error), is_error=True)
        except Crash:  # The session remembers it, and /verify reports it.
            return tool_result("The environment has failed.", is_error=True)
        return tool_result(result, is_error=False)
