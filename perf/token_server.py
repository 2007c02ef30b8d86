"""The model of the reference workload, with replies of 2,000 tokens in vLLM's shape. Prints its URL.

Usage: token_server.py [--drift]

With --drift, the text of a reply tokenizes to other ids than were sampled.
"""

import asyncio
import random
import socket
import struct
import sys

import orjson
import uvloop
from aiohttp import web

END = 2
dice = random.Random(0)


def ids(count):
    return [dice.randrange(10, 150_000) for _ in range(count)]


def completion(prompt, generation, message):
    def entry(token):
        [logprob] = struct.unpack("f", struct.pack("f", -dice.expovariate(2)))
        return {"token": f"token_id:{token}", "logprob": logprob, "bytes": list(b" the"), "top_logprobs": []}

    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": None, **message},
        "logprobs": {"content": list(map(entry, generation))},
        "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
        "stop_reason": None,
        "token_ids": generation,
    }
    usage = {"prompt_tokens": len(prompt), "completion_tokens": len(generation)}
    return orjson.dumps({"model": "scripted", "choices": [choice], "usage": usage, "prompt_token_ids": prompt})


async def main(drift):
    prompt, generation, result = ids(200), [*ids(1_999), END], ids(40)
    history = prompt + ([*generation[:1_000], 3, *generation[1_000:]] if drift else generation)
    call = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "sf"}'}}
    first = completion(prompt, generation, {"tool_calls": [call]})
    exact, anew = (
        completion(before + result, [*ids(1_999), END], {"content": "step " * 200})
        for before in (prompt + generation, history)
    )
    head, whole = (orjson.dumps({"tokens": tokens}) for tokens in (history, history + result))

    async def answer(request):
        body = await request.read()
        is_second = b'"role":"tool"' in body
        if request.path == "/tokenize":
            return web.Response(body=whole if is_second else head)
        return web.Response(body=first if not is_second else exact if b"kv_transfer_params" in body else anew)

    async def models(request):
        return web.json_response({"data": [{"id": "scripted"}]})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer), web.post("/tokenize", answer)])
    app.add_routes([web.get("/v1/models", models)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=4096).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main("--drift" in sys.argv))
