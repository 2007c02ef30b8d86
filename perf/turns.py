"""What a turn costs as its episode grows, beside a bare loop that sends the same bytes.

A turn is a model call and a tool call. The bare loop keeps the history in the server's own format, encodes it with
orjson, posts it and parses the reply. Each figure is the mean CPU time of the 20 turns after that many, and the median
of several rounds. Exits with 1 if a turn's cost grows much more than the bare loop's does.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import aiohttp
import orjson
import uvloop

import gym_core

LENGTHS = (10, 100, 300, 1000)
WINDOW = 20
TURNS = LENGTHS[-1] + WINDOW + 1
TARGET = 2
CASES = (("chat", "simple"), ("chat", "terminal"), ("openai", "simple"), ("anthropic", "simple"))
# The route, the field with the history, and how many entries a turn adds to it.
APIS = {
    "chat": ("chat/completions", "messages", 2),
    "openai": ("responses", "input", 3),
    "anthropic": ("messages", "messages", 2),
}


def ours(url, model_type, agent, output_bytes):
    """The CPU clock at each turn."""
    clock = []

    class Rooms(gym_core.Environment):
        @gym_core.tool
        async def look(self, place: str) -> str:
            """Describe a place."""
            clock.append(time.process_time())
            return f"{len(clock):04} " * (output_bytes // 5)

        async def verify(self, task, response):
            return 0

    with tempfile.TemporaryDirectory() as folder:
        summary = gym_core.evaluate(
            environment=Rooms,
            agent=agent,
            input=[{"input": "Find the way out."}],
            output=Path(folder, "out.jsonl"),
            model_type=model_type,
            model_url=url,
            model="scripted",
            model_api_key="unused-key",
            max_steps=TURNS,
        )
    assert (summary.scored, len(clock)) == (1, TURNS)
    return clock


def bare(url, model_type, body):
    """The same for the requests that led up to `body`."""
    return uvloop.run(send_again(url, model_type, orjson.loads(body)))


async def send_again(url, model_type, body):
    route, field, per_turn = APIS[model_type]
    whole, clock = body[field], []
    history = body[field] = whole[: -per_turn * (TURNS - 1)]
    async with aiohttp.ClientSession() as session:
        for _ in range(TURNS):
            async with session.post(f"{url}/{route}", data=orjson.dumps(body)) as reply:
                orjson.loads(await reply.read())
            clock.append(time.process_time())
            history += whole[len(history) : len(history) + per_turn]
    return clock


def last_request(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/last") as reply:
        return reply.read(), int(reply.headers["Received"])


def in_new_process(function, *arguments):
    """Call a function in a new process. What a large buffer costs depends on what its process has freed before."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def one_round(url, model_type, agent, output_bytes):
    """Milliseconds per turn at each length: ours, and the bare loop's."""
    clocks = [in_new_process(ours, url, model_type, agent, output_bytes)]
    body, received = last_request(url)
    clocks.append(in_new_process(bare, url, model_type, body))
    assert last_request(url) == (body, received), "the bare loop has sent something else"
    return [[1000 * (clock[length + WINDOW] - clock[length]) / WINDOW for length in LENGTHS] for clock in clocks]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--output-bytes", type=int, default=1000, help="the size of each tool result")
    options = parser.parse_args()
    ratios = []
    print(f"{'CPU per turn in ms, after this many':<36}{''.join(f'{length:>7}' for length in LENGTHS)}  growth")
    command = [sys.executable, Path(__file__).with_name("turn_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            for model_type, agent in CASES:
                rounds = [one_round(url, model_type, agent, options.output_bytes) for _ in range(options.rounds)]
                growths = []
                for side, name in enumerate((f"{model_type}, agent {agent}", "  the bare loop")):
                    costs = [statistics.median(at) for at in zip(*(one[side] for one in rounds), strict=True)]
                    growths.append(costs[-1] - costs[0])
                    print(f"{name:<36}{''.join(f'{cost:7.2f}' for cost in costs)}{growths[-1]:8.2f}")
                ratios.append(growths[0] / growths[1])
                print(f"  growth to the bare loop's: {ratios[-1]:.2f}x (target {TARGET})", flush=True)
        finally:
            server.kill()
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
