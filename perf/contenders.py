"""How each tool that `peers.py` measures runs the reference workload, and how to read what it stored."""

import json
import os
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reference import REFERENCE, ROOT, run_command
from serving import NAME, TOOL, served, without_installing

WIDTH = 256


def lines(path):
    return map(json.loads, path.read_bytes().splitlines())


class Contender:
    label: str
    sizes = (1_000, 10_000)  # A slow tool gets smaller ones.
    program = None  # In a venv of its own, which the Makefile builds.

    def __init__(self, url, home):
        """`url` is the model's, and `home` a folder that lasts for all rounds."""
        self.url, self.home = url, home

    @contextmanager
    def ready(self, folder):
        """Start what its runs need, and yield the seconds that a user would have waited for that."""
        yield 0

    def variables(self):
        return {}

    def command(self, folder, rollouts):
        raise NotImplementedError

    def stored(self, folder):
        """The reward and the tools' results of each rollout on disk. By default, from NeMo Gym's rows."""
        for row in lines(folder / "out.jsonl"):
            items = row["response"]["output"]
            yield row["reward"], [item["output"] for item in items if item["type"] == "function_call_output"]


class BareLoop(Contender):
    label = "The bare loop"

    def command(self, folder, rollouts):
        return [sys.executable, ROOT / "perf/bare_loop.py", self.url, rollouts, WIDTH, "out.jsonl"]

    def stored(self, folder):
        return ((row["reward"], tool_results(row["messages"])) for row in lines(folder / "out.jsonl"))


class GymCore(Contender):
    label = "gym-core"

    def command(self, folder, rollouts):
        return [*run_command(self.url, folder, rollouts, 1), *REFERENCE, "--concurrency", WIDTH]


class NemoGym(Contender):
    label = "NeMo Gym 0.7.0"
    sizes = (WIDTH, 3 * WIDTH)
    program = ROOT / "build/nemo-gym-venv/bin/gym"

    @contextmanager
    def ready(self, folder):
        with served(self.program, self.url, folder, *without_installing(self.program.parents[1], folder)) as servers:
            yield servers.seconds

    def command(self, folder, rollouts):
        with (folder / "tasks.jsonl").open("w") as tasks:
            for number in range(rollouts):
                messages = [{"role": "user", "content": f"What is the weather in city {number}?"}]
                print(json.dumps({"responses_create_params": {"input": messages, "tools": [TOOL]}}), file=tasks)
        run = [self.program, "eval", "run", "--no-serve", "--agent", f"{NAME}_simple_agent"]
        return [*run, "-i", "tasks.jsonl", "-o", "out.jsonl", "--concurrency", WIDTH]


class Inspect(Contender):
    label = "Inspect 0.3.298"
    sizes = (WIDTH, 3 * WIDTH)
    program = ROOT / "build/exports/bin/inspect"

    def variables(self):
        return {"SCRIPTED_BASE_URL": self.url, "SCRIPTED_API_KEY": "none"}

    def command(self, folder, rollouts):
        task = [os.path.relpath(ROOT / "perf/inspect_weather.py", folder), "-T", f"rollouts={rollouts}"]
        model = ["--model", "openai-api/scripted/scripted", "--max-connections", WIDTH]
        return [self.program, "eval", *task, *model, "--display", "none"]

    def stored(self, folder):
        (log,) = folder.glob("logs/*.eval")
        for sample in json.loads(subprocess.check_output([self.program, "log", "dump", log]))["samples"]:
            yield sample["scores"]["called"]["value"], tool_results(sample["messages"])


class Verifiers(Contender):
    """Its lightest agent, `null`, in its lightest runtime. That is still a Python process for each rollout."""

    label = "verifiers 0.4.0"
    sizes = (10, 20)  # So fewer are in flight than for the others.
    program = ROOT / "build/verifiers/bin/vf-eval"

    @contextmanager
    def ready(self, folder):
        with streaming(self.url) as self.streaming_url:
            yield 0

    def variables(self):
        venv = self.program.parents[1]
        wheels = {"UV_DEFAULT_INDEX": venv / "wheels", "UV_FIND_LINKS": venv / "wheels"}
        uv = {"UV_PYTHON": venv / "bin/python", "UV_CACHE_DIR": self.home / "uv", **wheels}
        return {"HOME": self.home, "PATH": f"{venv}/bin:{os.environ['PATH']}", "PYTHONPATH": ROOT / "perf", **uv}

    def command(self, folder, rollouts):
        model = ["--model", "scripted", "--client.base-url", self.streaming_url, "--client.api-key-var", "NO_KEY"]
        agent = ["--env.agent.harness.id", "null", "--env.agent.runtime.type", "subprocess"]
        return [
            self.program,
            "verifiers_weather",
            *model,
            *agent,
            "-n",
            rollouts,
            "-c",
            WIDTH,
            "--no-rich",
            "--no-push",
        ]

    def stored(self, folder):
        (traces,) = folder.glob("outputs/*/traces.jsonl")
        for episode in lines(traces):
            (trace,) = episode["traces"]
            yield trace["rewards"]["called"]["score"], tool_results(node["message"] for node in trace["nodes"])


def tool_results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


@contextmanager
def streaming(url):
    """The URL of the model at `url` with each reply as one event, since verifiers' agent always asks for a stream."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            with urllib.request.urlopen(f"{url}/chat/completions", body) as reply:
                chunk = json.load(reply) | {"object": "chat.completion.chunk"}
            (choice,) = chunk["choices"]
            choice["delta"] = choice.pop("message")
            for index, call in enumerate(choice["delta"].get("tool_calls", ())):
                call["index"] = index
            self.send_response_only(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


CONTENDERS = {"bare": BareLoop, "gym-core": GymCore, "nemo-gym": NemoGym, "inspect": Inspect, "verifiers": Verifiers}
