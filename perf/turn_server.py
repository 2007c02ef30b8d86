"""A model that calls the tool `look` for ever, in three APIs. It prints its base URL, and reads no request.

`GET /last` gives the last request, and in the header `Received` the bytes of all since the `/last` before.
"""

import asyncio
import itertools
import socket

import uvloop
from aiohttp import web

ARGUMENTS = '{"place": "the next room"}'


def chat(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": ARGUMENTS}}
    message = {"role": "assistant", "content": "I will look further.", "tool_calls": [call]}
    usage = {"prompt_tokens": 20, "completion_tokens": 10}
    return {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}


def responses(call_id):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "I will look further."}],
    }
    call = {"type": "function_call", "call_id": call_id, "name": "look", "arguments": ARGUMENTS}
    return {"status": "completed", "output": [said, call], "usage": {"input_tokens": 20, "output_tokens": 10}}


def messages(call_id):
    call = {"type": "tool_use", "id": call_id, "name": "look", "input": {"place": "the next room"}}
    content = [{"type": "text", "text": "I will look further."}, call]
    return {"content": content, "stop_reason": "tool_use", "usage": {"input_tokens": 20, "output_tokens": 10}}


async def main():
    serials, last, received = itertools.count(), b"", 0
    routes = {"chat/completions": chat, "responses": responses, "messages": messages}

    async def answer(request):
        nonlocal last, received
        last = await request.read()
        received += len(last)
        return web.json_response(routes[request.match_info["route"]](f"call_{next(serials):09}"))

    async def report(request):
        nonlocal received
        total, received = received, 0
        return web.Response(body=last, headers={"Received": str(total)})

    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/v1/{route:.+}", answer), web.get("/v1/last", report)])
    runner, listener = web.AppRunner(app, access_log=None), socket.create_server(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listener).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
