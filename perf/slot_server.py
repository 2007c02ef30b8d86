"""A model server with a fixed number of slots and heavy-tailed reply lengths. It prints its base URL.

Usage: slot_server.py SLOTS SECONDS_FOR_THE_MEDIAN_REPLY

A reply's length is log-normal, with a median of 1,000 tokens, a sigma of 1 and a limit of 16,000. Half of the variance
is the task's, so a group's replies are long together. `GET /log` gives the requests since the last, in order.
"""

import asyncio
import math
import random
import socket
import sys
import time

import uvloop
from aiohttp import web

MEDIAN, LONGEST = 1000, 16_000


async def main(slots, seconds):
    free, dice, log = asyncio.Semaphore(slots), random.Random(0), []

    async def answer(request):
        task = (await request.json())["messages"][-1]["content"]
        deviation = (random.Random(task).gauss() + dice.gauss()) / math.sqrt(2)
        log.append(entry := {"task": task, "tokens": min(round(MEDIAN * math.exp(deviation)), LONGEST)})
        async with free:
            entry["start"] = time.time()
            try:
                await asyncio.sleep(seconds * entry["tokens"] / MEDIAN)
            finally:
                entry["end"] = time.time()
        choice = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        return web.json_response(
            {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": entry["tokens"]}}
        )

    async def report(request):
        entries, log[:] = log[:], []
        return web.json_response(entries)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer), web.get("/v1/log", report)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=4096).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), float(sys.argv[2])))
