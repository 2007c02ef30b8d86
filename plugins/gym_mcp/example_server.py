"""A tiny MCP server over stdio: the stock list of a workshop.

It does without the SDK, whose import alone would add a second or more to every episode.
"""

import json
import sys
from typing import Any

_STOCK = (
    {"part": "hinge", "shelf": "B4", "count": 212, "supplier": "Norrland Metall"},
    {"part": "gasket", "shelf": "A1", "count": 37, "supplier": "Okafor Seals"},
    {"part": "bearing", "shelf": "C7", "count": 58, "supplier": "Tamura Works"},
    {"part": "spring", "shelf": "B4", "count": 940, "supplier": "Norrland Metall"},
)
_TOOLS = (
    {"name": "list_parts", "description": "Name every part in stock.", "inputSchema": {"type": "object"}},
    {
        "name": "look_up",
        "description": "Give a part's shelf, count and supplier.",
        "inputSchema": {"type": "object", "properties": {"part": {"type": "string"}}, "required": ["part"]},
    },
)


def _call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    parts = [row["part"] for row in _STOCK]
    found = (
        parts if name == "list_parts" else next((row for row in _STOCK if row["part"] == arguments.get("part")), None)
    )
    text = json.dumps(found) if found else "There is no such part. list_parts names them all."
    return {"content": [{"type": "text", "text": text}], "isError": not found}


def _answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            about = {"name": "workshop", "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": _TOOLS}}
        case "tools/call":
            return {"result": _call(params["name"], params.get("arguments") or {})}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin.buffer):
        if "id" in message:
            answer = _answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
