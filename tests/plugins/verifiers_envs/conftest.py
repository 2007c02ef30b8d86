import json
import threading
from pathlib import Path

import pytest

from gym_core import read_rollouts

BUILD = Path(__file__).parents[3] / "build"
PACKAGES = Path(__file__).with_name("packages")


@pytest.fixture
def venv_for():
    """`venv_for(name)` is the venv for one of our packages, or for a task set of the repository."""

    def find(name):
        venv = BUILD / ("verifiers-0.3" if name.startswith(("old-", "tool-test")) else "verifiers")
        assert venv.is_dir(), "run `make test-hosting`, which builds the venv"
        return venv

    return find


@pytest.fixture
def chat(serve):
    """`chat(script)` starts an endpoint that answers `script(messages)`: a text, or a tool's name and arguments."""

    def start(script):
        lock = threading.Lock()

        def answer(body):
            with lock:
                said = script(body["messages"])
            message = {"role": "assistant", "content": said}
            if not isinstance(said, str):
                function = {"name": said[0], "arguments": json.dumps(said[1])}
                call = {"index": 0, "id": f"call{len(body['messages'])}", "type": "function", "function": function}
                message |= {"content": None, "tool_calls": [call]}
            choice = {"index": 0, "finish_reason": "stop" if isinstance(said, str) else "tool_calls"}
            reply = {"id": "r", "created": 0, "model": "m"}
            reply["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            if not body.get("stream"):
                return reply | {"object": "chat.completion", "choices": [choice | {"message": message}]}
            chunk = reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            return 200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode(), {"Content-Type": "text/event-stream"}

        return serve(answer)

    return start


@pytest.fixture
def run(gym, venv_for):
    """`run(name, server, *flags, **options)` runs `verifiers/NAME`, and returns its rollouts or else its error."""

    def play(name, server, *flags, status=0, venv=None, **options):
        options = {"path": str(PACKAGES)} | options
        Path("options.yaml").write_text(json.dumps({"environment_options": options}))
        done = gym(
            *("eval", "run", "--environment", f"verifiers/{name}", "--search-dir", venv or venv_for(name)),
            *("--config", "options.yaml", "--model-url", server.url, "--output", "run.jsonl", *flags),
            status=status,
        )
        return done.stderr if status != 0 else sorted(read_rollouts("run.jsonl"), key=lambda one: one.task_index)

    return play
