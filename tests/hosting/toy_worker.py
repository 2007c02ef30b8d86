"""A tiny framework: it asks a model over HTTP, runs its own tool, and grades. Like real ones, it swallows errors."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def chat(url, key, messages, **more):
    body = json.dumps({"model": "any", "messages": messages, **more}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, {"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]


class Worker:
    in_threads = True

    def __init__(self, refuse=False):
        if refuse:
            sys.exit("The toy has no such task.")

    def tasks(self):
        return [{"a": 1, "b": 2}, {"a": 3, "b": 4}]

    def variables(self):
        return dict(os.environ)

    def pid(self):
        return os.getpid()

    def detach(self):
        return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

    async def nap(self):
        await asyncio.sleep(600)

    async def obey(self, urls, key):
        await asyncio.to_thread(chat, urls["policy"], key, [{"role": "user", "content": "Go."}], tools=TOOLS)
        await self.nap()

    def play(self, task, urls, key):
        messages = [{"role": "system", "content": "Toy."}, {"role": "user", "content": f"{task['a']}+{task['b']}?"}]
        if "user" in urls:
            messages.append({"role": "user", "content": chat(urls["user"], key, messages)["content"]})
        used_tool = False
        while not task.get("silent"):
            try:
                turn = chat(urls["policy"], key, messages, tools=TOOLS)
            except urllib.error.HTTPError:
                if task.get("stubborn"):
                    continue
                if task.get("brittle"):
                    raise
                return 0.25 if used_tool else 0.0
            self.misbehave(task)
            if not turn.get("tool_calls"):
                if "judge" in urls:
                    try:
                        chat(urls["judge"], key, [{"role": "user", "content": "Right?"}])
                    except urllib.error.HTTPError:
                        return 0.0
                return float(turn["content"] == str(task["a"] + task["b"]))
            used_tool = True
            result = task["a"] + task["b"] + int(os.environ.get("TOY_DRIFT", 0))
            messages += [turn, {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": str(result)}]
        return 0.0

    def misbehave(self, task):
        if task.get("while_exists") and Path(task["while_exists"]).exists():
            if task["fault"] == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if task["fault"] == "hang":
                time.sleep(600)
            raise KeyError("toy")

    async def duel(self, urls, key, delays, fail):
        async def move(name):
            await asyncio.sleep(delays[name])
            prompt = [{"role": "user", "content": f"You are {name}."}]
            first = await asyncio.to_thread(chat, urls[name], key, prompt)
            again = [*prompt, first, {"role": "user", "content": f"Again, {name}."}]
            return len((await asyncio.to_thread(chat, urls[name], key, again))["content"])

        rewards = dict(zip(urls, await asyncio.gather(*map(move, urls)), strict=True))
        if fail:
            raise KeyError("toy")
        return rewards
