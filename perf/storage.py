"""The disk and the memory that long episodes with token ids take, and images. Exits with 1 if a target is missed.

Each turn adds 600 tokens to the context, of which the model samples 150, and a tool result of 2 KB. The server has
vLLM's shape. Memory is the peak resident size of `gym eval run`, and disk is all the run's files.
"""

import asyncio
import base64
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import uvloop
from aiohttp import web
from reference import measure

import gym_core

PER_TURN, SAMPLED = 600, 150
IDS = [1000 + at * 7919 % 150_000 for at in range(200 * PER_TURN + PER_TURN)]
MANIFEST = "environments: {long: {target: 'long:Long'}}"
ENVIRONMENT = """
import gym_core

class Long(gym_core.Environment):
    @gym_core.tool
    async def step(self) -> str:
        "Take a step."
        return "x" * 2000

    async def verify(self, task, response):
        return 1.0
"""


async def serve():
    """Call the tool until the turn that the question names. With no number there, answer at once."""
    replies = {}

    def reply(turn, is_last, is_tokenizing):
        prompt = IDS[: 50 + turn * PER_TURN]
        if is_tokenizing:
            return {"tokens": prompt}
        call = {"id": f"call_{turn}", "type": "function", "function": {"name": "step", "arguments": "{}"}}
        sampled, dice = IDS[len(prompt) : len(prompt) + SAMPLED], random.Random(turn)
        choice = {
            "message": {"content": "Done."} if is_last else {"tool_calls": [call]},
            "finish_reason": "stop",
            "token_ids": sampled,
            "logprobs": {"content": [{"token": f"token_id:{one}", "logprob": -dice.random()} for one in sampled]},
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": SAMPLED}
        return {"choices": [choice], "usage": usage, "prompt_token_ids": prompt}

    async def answer(request):
        body = await request.read()
        turn = body.count(b'"role":"assistant"')
        key = turn, b"turns=" not in body or b"turns=%d." % (turn + 1) in body, request.path == "/tokenize"
        return web.Response(body=replies.get(key) or replies.setdefault(key, orjson.dumps(reply(*key))))

    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/v1/chat/completions", answer), web.post("/tokenize", answer)])
    runner, listener = web.AppRunner(app, access_log=None), socket.create_server(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    await asyncio.Event().wait()


def run(url, tasks, repeats, check):
    """Return the megabytes on disk and the peak megabytes of memory. `check` is given the first rollout."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "gym.yaml").write_text(MANIFEST)
        (folder / "long.py").write_text(ENVIRONMENT)
        (folder / "tasks.jsonl").write_bytes(b"\n".join(map(orjson.dumps, tasks)))
        gym = [Path(sys.executable).with_name("gym"), "eval", "run", "--search-dir", ".", "--environment", "long"]
        gym += ["-i", "tasks.jsonl", "-o", "out.jsonl", "--num-repeats", repeats, "+max_steps=200"]
        gym += ["--model-url", url, "--model", "long", "--model-type", "vllm_model_for_training"]
        cost = measure(gym, folder, len(tasks) * repeats)
        check(next(gym_core.read_rollouts(folder / "out.jsonl")))
        return sum(file.stat().st_size for file in folder.glob("out*")) / 1e6, cost.megabytes


def episodes(url, count, turns):
    def check(rollout):
        [sequence] = gym_core.training_sequences(rollout)
        assert sequence.token_ids == IDS[: 50 + (turns - 1) * PER_TURN + SAMPLED]

    return run(url, [{"input": f"Task {number}, turns={turns}."} for number in range(count)], 1, check)


def images(url, count, repeats):
    """Return the disk that a run takes, to the size of its images."""
    urls = [f"data:image/png;base64,{base64.b64encode(random.randbytes(750_000)).decode()}" for _ in range(count)]

    def check(rollout):
        assert rollout.request.input[0]["content"][0]["image_url"] == urls[rollout.task_index]

    tasks = [{"input": [{"role": "user", "content": [{"type": "input_image", "image_url": one}]}]} for one in urls]
    return run(url, tasks, repeats, check)[0] / (sum(map(len, urls)) / 1e6)


def rows(url):
    """Yield what is measured, its figure, and the most that it may be."""
    # A child's peak is never less than its parent's size, so the runs whose memory counts come first.
    many = episodes(url, 256, 50)
    yield "256 episodes of 50 turns, peak MB", many[1], 800
    short, long = episodes(url, 1, 20), episodes(url, 1, 200)
    yield "One episode of 200 turns, peak MB", long[1], 150
    yield "  MB on disk", long[0], None
    yield "  disk, to that of 20 turns", long[0] / short[0], 12
    yield "20 images of 1 MB, 8 repeats: disk, to the images", images(url, 20, 8), 1.1


def main():
    has_missed = False
    with subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            for what, figure, target in rows(server.stdout.readline().strip()):
                print(f"{what:<52}{figure:8.2f}{f'  (target {target})' if target else ''}", flush=True)
                has_missed |= bool(target and figure > target)
        finally:
            server.kill()
    return has_missed


if __name__ == "__main__":
    sys.exit(uvloop.run(serve()) if sys.argv[1:] == ["--serve"] else main())
