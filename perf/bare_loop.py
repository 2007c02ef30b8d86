"""The least that the reference workload can cost: two HTTP calls and a line on disk, with no framework.

Usage: bare_loop.py URL ROLLOUTS CONCURRENCY OUTPUT [--tokens]
"""

import asyncio
import gc
import sys
from pathlib import Path

import aiohttp
import orjson
import uvloop

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather.", "parameters": PARAMETERS}}]


async def collect(url, rollouts, concurrency, output, with_tokens):
    numbers = iter(range(rollouts))

    async def ask(messages, tokens):
        body = orjson.dumps({"model": "scripted", "messages": messages, "tools": TOOLS})
        async with session.post(f"{url}/chat/completions", data=body) as reply:
            completion = orjson.loads(await reply.read())
        choice = completion["choices"][0]
        if with_tokens:
            log_probs = [entry["logprob"] for entry in choice["logprobs"]["content"]]
            tokens.append([completion["prompt_token_ids"], choice["token_ids"], log_probs])
        return choice["message"]

    async def play():
        for number in numbers:
            messages = [{"role": "user", "content": f"What is the weather in city {number}?"}]
            tokens = []
            messages.append(await ask(messages, tokens))
            call = messages[-1]["tool_calls"][0]
            city = orjson.loads(call["function"]["arguments"])["city"]
            weather = orjson.dumps({"city": city, "weather_description": f"The weather in {city} is cold."}).decode()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": weather})
            messages.append(await ask(messages, tokens))
            reward = float(call["function"]["name"] == "get_weather")
            file.write(orjson.dumps({"messages": messages, "tokens": tokens, "reward": reward}) + b"\n")

    with Path(output).open("wb") as file:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(play() for _ in range(concurrency)))


if __name__ == "__main__":
    if "--tokens" in sys.argv:
        gc.disable()  # Or it would go through every token of every open episode, again and again.
    uvloop.run(collect(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], "--tokens" in sys.argv))
