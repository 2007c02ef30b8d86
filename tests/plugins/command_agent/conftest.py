import itertools
import sys
import textwrap
from pathlib import Path

import pytest

import gym_core
from gym_core import Environment, Response, ToolCall, text_of, tool

PRELUDE = """
import json, os, subprocess, sys, time
from http.client import HTTPConnection
from urllib.parse import urlsplit

request = json.load(open(os.environ["GYM_REQUEST_FILE"]))

def send(path, body, key=os.environ["OPENAI_API_KEY"]):
    connection = HTTPConnection(urlsplit(os.environ["ANTHROPIC_BASE_URL"]).netloc)
    headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json"}
    connection.request("POST", path, json.dumps(body), headers | {"Accept": "application/json, text/event-stream"})
    return connection

def post(path, body, **options):
    return json.load(send(path, body, **options).getresponse())

def ask(text="Go.", **options):
    return post("/v1/responses", {"input": text}, **options)

def use(name, arguments, **options):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return post("/mcp", body, **options)["result"]["content"][0]["text"]

def loop():
    while True:
        output = post("/v1/responses", request)["output"]
        calls = [item for item in output if item["type"] == "function_call"]
        request["input"] += output
        for call in calls:
            assert call["name"] in [spec["name"] for spec in request["tools"]]
            result = use(call["name"], json.loads(call["arguments"]))
            request["input"].append({"type": "function_call_output", "call_id": call["call_id"], "output": result})
        if not calls:
            return
"""


class Counter(Environment):
    count = 0

    async def setup(self, task):
        self.questions = list(task.get("questions", ()))

    @tool
    async def add(self, amount: int) -> int:
        """Add to the count."""
        if not amount:
            raise RuntimeError("broken")
        if amount < 0:
            raise gym_core.Unavailable("down")
        self.count += amount
        return self.count

    async def reply(self, response):
        return self.questions.pop(0) if self.questions else None

    async def verify(self, task, response):
        return self.count == 3 and response.text == "3"


class Exact(gym_core.Model):
    """Adds 1, adds 2, and then says 3. It goes on from the last turn's tokens only if it is given them."""

    async def respond(self, request):
        prompt, turns = [0], 0
        for is_turn, run in itertools.groupby(request.input, gym_core.from_model):
            *_, last = items = list(run)
            turns += is_turn
            if "generation_token_ids" in last:
                prompt = last["prompt_token_ids"] + last["generation_token_ids"]
            else:
                prompt += "".join(text_of(item.get("content") or item.get("output")) for item in items).encode()
        calls = [ToolCall("add", f'{{"amount":  {turns + 1}}}')] if turns < 2 else []
        turn = Response.of("" if calls else "3", reasoning="Let me see.", tool_calls=calls)
        return turn.with_tokens(prompt, [1000 + turns], [-0.5])


@pytest.fixture
def exact():
    return Exact()


@pytest.fixture
def program():
    """`program(code)` writes a script that may use the functions in `PRELUDE`, and returns the command that runs it."""

    def make(code):
        Path("program").mkdir(exist_ok=True)
        Path("program/agent.py").write_text(PRELUDE + textwrap.dedent(code))
        return [sys.executable, "-S", "program/agent.py"]

    return make


@pytest.fixture
def play(program):
    """`play(code or command, model)` returns the rollout of one episode of counting to 3."""
    runs = itertools.count()

    def run(command, model=None, options=(), task=(), **settings):
        command = program(command) if isinstance(command, str) else command
        (rollout,) = gym_core.stream(
            environment=Counter,
            input=[{"input": "Count to 3.", **dict(task)}],
            agent="command",
            agent_options={"command": command, **dict(options)},
            **({"model": model} if model else {}),
            **{"output": f"run{next(runs)}", **settings},
        )
        return rollout

    return run
