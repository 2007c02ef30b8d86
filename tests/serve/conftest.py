import os
import sys
import time
from pathlib import Path

import httpx
import pytest

from gym_core.http.server import free_port
from gym_core.nemo import GlobalConfigDictParserConfig, RunHelper

SHOP = '''
import os, signal, time
from pathlib import Path
from pydantic import BaseModel
from gym_core import Environment, JudgeFailed, Request, ToolError, Verdict, model_for, tool

class Counter(Environment):
    class Config(BaseModel):
        step: int = 1
        api_key: str = ""

    class TaskData(BaseModel):
        target: int

    def tasks(self, split):
        return [{"input": f"Count to {n}.", "target": n} for n in (1, 2, 3)]

    async def setup(self, task):
        self.count = 0

    @tool
    async def add(self, amount: int) -> dict:
        """Add to the count."""
        if amount < 0:
            raise ToolError("Only upwards.")
        self.count += amount * self.config.step
        return {"count": self.count}

    @tool
    def special(self, what: str) -> str:
        """Crash, die, hang or say the process id."""
        with open("calls", "a") as calls:
            calls.write(what + "\\n")
        if what == "crash":
            raise ConnectionError(f"broken with {self.config.api_key}")
        if what == "raise":
            raise KeyError(f"no city for {self.config.api_key}")
        if what == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if what == "hang":
            time.sleep(600)
        return str(os.getpid())

    async def verify(self, task, response):
        if task.get("leak"):
            return Verdict(0, details={"log": [f"asked with {self.config.api_key}"]})
        if task.get("slip"):
            raise ToolError("Not from a tool.")
        return Verdict(self.count == task.target, details={"count": self.count}, masked=task.get("mask", False))

    async def close(self):
        with open("closed", "a") as closed:
            closed.write("x")

class Judged(Environment):
    needs = ("judge",)

    async def verify(self, task, response):
        verdict = (await model_for("judge").respond(Request(input=response.text))).text
        if verdict not in ("yes", "no"):
            raise JudgeFailed("no verdict")
        return verdict == "yes"

class Dice(Environment):
    def setup(self, task):
        self.rolled = "6"

    def verify(self, task, response):
        return response.text == self.rolled

class Loose(Environment):
    async def verify(self, task, response):
        return response.text == task.answer
'''
MANIFEST = """
environments:
  counter: {target: "shop:Counter"}
  judged: {target: "shop:Judged"}
  dice: {target: "shop:Dice"}
  loose: {target: "shop:Loose"}
"""


@pytest.fixture
def shop(write):
    """Four environments in the working directory. `counter` notes its special calls and its closings in files."""
    write({"shop.py": SHOP, "gym.yaml": MANIFEST})
    yield
    sys.modules.pop("shop", None)


class Running:
    def __init__(self, port, token):
        self.port, self.head = port, f"http://127.0.0.1:{port}"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients = []
        self.urls = {one["process_name"]: one["url"] for one in self.client().get("/server_instances").json()}

    def client(self, name=None):
        """A client with a cookie jar of its own, for an instance or the head server."""
        url = self.urls[name] if name else self.head
        self._clients.append(httpx.Client(base_url=url, headers=self._headers, timeout=60, trust_env=False))
        return self._clients[-1]


@pytest.fixture
def start():
    """`start(environment=..., ...)` serves these settings from a thread, on a free head port."""
    started = []

    def begin(**settings):
        helper, port = RunHelper(), free_port()
        tree = {"head_server": {"port": port}, **settings}
        helper.start(GlobalConfigDictParserConfig(initial_global_config_dict=tree, skip_load_from_cli=True))
        started.append((helper, Running(port, settings.get("server_token"))))
        started[-1][1].helper = helper
        return started[-1][1]

    yield begin
    for helper, running in started:
        helper.shutdown()
        for client in running._clients:
            client.close()


@pytest.fixture
def model(serve):
    """A chat server that follows a prompt such as `add {"amount": 1}; add {"amount": 2}`, and then echoes its end."""

    def answer(body):
        prompt = next(one["content"] for one in body["messages"] if one["role"] == "user")
        if prompt == "refuse":
            return 400, {"error": {"message": "scripted fault"}}
        steps, done = str(prompt).split("; "), sum(one["role"] == "tool" for one in body["messages"])
        name, _, arguments = steps[done].partition(" {") if done < len(steps) else ("", "", "")
        call = {"id": f"call_{done}", "function": {"name": name, "arguments": "{" + arguments}}
        message = {"tool_calls": [call]} if arguments else {"content": steps[-1]}
        usage = {"prompt_tokens": 20, "completion_tokens": 10}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage, "model": "m"}

    return serve(answer)


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def closings():
    return lambda: len(Path("closed").read_text()) if Path("closed").exists() else 0


@pytest.fixture
def is_alive():
    def check(pid):
        try:
            os.kill(pid, 0)
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text() if Path("/proc").exists() else True
        except (ProcessLookupError, FileNotFoundError):
            return False

    return check
