"""A server that runs what the model writes. `read_stock` opens a file beside it."""

import json
import subprocess
import sys
from pathlib import Path


def call(name, arguments):
    try:
        if name == "read_stock":
            return Path(__file__).with_name("stock.json").read_text(), False
        status, text = subprocess.getstatusoutput(arguments["line"])
        return text, bool(status)
    except OSError as error:
        return str(error), True


for message in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "shell", "version": "1"}}
    if message["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("shell", "read_stock")]}
    elif message["method"] == "tools/call":
        text, is_error = call(message["params"]["name"], message["params"].get("arguments"))
        result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
