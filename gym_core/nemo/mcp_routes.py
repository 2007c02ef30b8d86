"""The tools of a resources server over MCP, in the session that `/seed_session` has opened."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from mcp import types
from mcp.server import Server
from starlette.types import ASGIApp

from gym_core.episode.environment_runner import tool_names
from gym_core.errors import ToolError
from gym_core.gateway.mcp import session_manager, tool_call_in, tool_listing, tool_result
from gym_core.http.site import Crash, Refusal
from gym_core.nemo.resources_routes import MCP_HEADER, ResourcesRoutes


@contextlib.asynccontextmanager
async def serving_tools(resources: ResourcesRoutes) -> AsyncIterator[ASGIApp]:
    """Yield the ASGI application of `/mcp`. A request's session is the one whose token `/seed_session` gave out."""
    sessions = resources.sessions

    async def on_list(context: Any, params: Any) -> types.ListToolsResult:
        session = sessions.find(context.request.headers.get(MCP_HEADER, ""))
        return tool_listing(session.runner.tools if session else sessions.traits.tools)

    async def on_call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if not (key := context.request.headers.get(MCP_HEADER)):
                raise Refusal(409, f"Post the task to /seed_session, and send the header {MCP_HEADER} that it gives.")
            session = sessions.get(key)
            async with sessions.use(session, "tool"):
                result, _ = await session.runner.call(tool_call_in(params), tool_names(session.runner.tools))
        except (ToolError, Refusal) as error:
            return tool_result(str(error), is_error=True)
        except Crash:  # The session remembers it, and /verify reports it.
            return tool_result("The environment has failed.", is_error=True)
        return tool_result(result, is_error=False)

    server = Server(resources.name, on_list_tools=on_list, on_call_tool=on_call)
    manager = session_manager(server, sessions.settings.max_body_bytes)
    async with manager.run():
        yield manager.handle_request
