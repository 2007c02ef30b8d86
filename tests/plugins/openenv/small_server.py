"""The messages of real_server.py, without OpenEnv. Prints its port and serves on loopback."""

import os
import socket

from aiohttp import web

METADATA = {"metadata": {"type": "object"}}
SCHEMAS = {
    "words": {
        "description": "Say a word.",
        "properties": METADATA | {"word": {"type": "string"}},
        "required": ["word"],
    },
    "adder": {"properties": METADATA | {"type": {"default": "call_tool"}, "tool_name": {}, "arguments": {}}},
}
sessions = set()


def observed(reward=None, done=False, **fields):
    return {"type": "observation", "data": {"observation": {"metadata": {}} | fields, "reward": reward, "done": done}}


def error(code, message, **more):
    return {"type": "error", "data": {"code": code, "message": message, **more}}


def invalid(field, message):
    return error("VALIDATION_ERROR", "Invalid message", errors=[{"loc": [field], "msg": message}])


def say(action, goal):
    match action.get("word"):
        case None:
            return invalid("word", "Field required")
        case "rude":
            return error("SESSION_ERROR", "Unable to serialize unknown type: <class 'ValueError'>")
        case "raise":
            return error("EXECUTION_ERROR", "illegal move")
        case "bug":
            return invalid("text", "Input should be a valid string")
        case "offline":
            return error("EXECUTION_ERROR", "[Errno 111] Connection refused")
        case "hush" | "end":
            return observed(None, action["word"] == "end", text="")
        case "die":
            os._exit(1)
        case word:
            return observed(1 if word == goal else 0.25, word == goal, text=f"Heard {word}.")


def add(action):
    if action["type"] == "list_tools":
        return observed(tools=[{"name": "add", "description": "Add two numbers.", "input_schema": {"type": "object"}}])
    if "b" not in (numbers := action["arguments"]):
        return observed(result=None, error={"error_type": "invalid_args", "message": "Missing required argument"})
    content = [{"type": "text", "text": str(numbers["a"] + numbers["b"])}]
    return observed(1, tool_name="add", result={"content": content, "is_error": False}, error=None)


async def schema(request):
    return web.json_response({"action": SCHEMAS[request.match_info["name"]] | {"type": "object"}})


async def session(request):
    client, is_words = web.WebSocketResponse(heartbeat=2), request.match_info["name"] == "words"
    await client.prepare(request)
    if len(sessions) == 2:
        await client.send_json(error("CAPACITY_REACHED", "Server at capacity"))
        return client
    sessions.add(id(client))
    try:
        async for message in client:
            match message.json():
                case {"type": "reset", "data": data}:
                    goal, text = data.get("goal", "stop"), f"Seed {data.get('seed')}."
                    reply = observed(100, text=text, metadata={"goal": goal}) if is_words else observed()
                case {"type": "step", "data": data}:
                    reply = say(data, goal) if is_words else add(data)
                case {"type": "state"}:
                    reply = error("EXECUTION_ERROR", "no state yet")
                case _:
                    break
            await client.send_json(reply)
            if reply["data"].get("code") == "SESSION_ERROR":
                break
    finally:
        sessions.remove(id(client))
    return client


app = web.Application()
app.add_routes([web.get("/{name}/schema", schema), web.get("/{name}/ws", session)])
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, print=None)
