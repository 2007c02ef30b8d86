"""A server written with the SDK. With the argument `http` it prints its port and serves on loopback."""

import asyncio
import json
import os
import signal
import socket
import sys
from collections import defaultdict
from pathlib import Path

import uvicorn
from mcp import MCPError, types
from mcp.server import Server

NAMES = ("add", "notes.read", "refuse", "invalid", "broken", "picture", "structured", "secret", "die", "hang")
notes = defaultdict(list)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, description=name, input_schema={"type": "object"}) for name in NAMES[start:][:4]]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 4) if start + 4 < len(NAMES) else None)


def text(words, **more):
    return types.CallToolResult(content=[types.TextContent(text=words)], **more)


async def call_tool(context, params):
    headers = context.request.headers if context.request else {}
    mine, arguments = notes[headers.get("mcp-session-id")], params.arguments or {}
    secret = headers.get("x-team") or os.environ.get("TEAM", "")
    if "log" in arguments:
        with Path(arguments["log"]).open("a") as log:
            log.write("called\n")
    if "freeze" in arguments:
        os.kill(os.getpid(), signal.SIGSTOP)
    match params.name:
        case "add":
            mine.append(arguments["note"])
            return text("added")
        case "notes.read":
            return text(json.dumps(mine))
        case "refuse":
            return text("not like that", is_error=True)
        case "invalid":
            raise MCPError(code=types.INVALID_PARAMS, message="bad arguments")
        case "broken":
            raise MCPError(code=types.INTERNAL_ERROR, message=f"the database refused {secret}")
        case "picture":
            blocks = [
                types.ImageContent(data="AAAAAA==", mime_type="image/png"),
                types.ResourceLink(name="plan", uri="notes://plan"),
                types.EmbeddedResource(resource=types.TextResourceContents(uri="notes://a", text="hello")),
                types.EmbeddedResource(resource=types.BlobResourceContents(uri="notes://b", blob="AAAA")),
            ]
            return types.CallToolResult(content=blocks)
        case "structured":
            return types.CallToolResult(content=[], structured_content={"a": 1})
        case "secret":
            return text(f"{len(secret)} letters: {secret}")
        case "die":
            print(f"last words of {secret}", file=sys.stderr, flush=True)
            os._exit(3)
    return await asyncio.Event().wait()


if __name__ == "__main__":
    server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)
    if sys.argv[1:] == ["http"]:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
    else:
        from mcp.server.stdio import stdio_server

        async def main():
            async with stdio_server() as streams:
                await server.run(*streams, server.create_initialization_options())

        asyncio.run(main())
