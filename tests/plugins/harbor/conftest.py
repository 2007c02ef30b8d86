import json
import textwrap
from pathlib import Path

import pytest

from gym_core import Model, Response, stream
from gym_core.testing import call
from tests.plugins.containers.engines import docker, docker_socket, podman, podman_store  # noqa: F401

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
TEST = "#!/bin/sh\nif [ -f done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


@pytest.fixture(autouse=True)
def _nothing_outside(tmp_path, monkeypatch):
    """No test may reach a real registry, or an engine that it has not started."""
    monkeypatch.setenv("GYM_HARBOR_REGISTRY", str(tmp_path / "registry.json"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


@pytest.fixture
def make_task():
    """`make_task("set/one", {"tests/test.sh": ...})` writes a task that asks for a file `done`. None omits a file."""

    def make(folder, files=()):
        usual = {
            "instruction.md": "Make the file done.\n",
            "task.toml": OFFLINE,
            "environment/Dockerfile": "FROM python:3.12-slim\nWORKDIR /app\n",
            "tests/test.sh": TEST,
            "solution/solve.sh": "#!/bin/sh\ntouch done\n",
        }
        for name, content in (usual | dict(files)).items():
            if content is not None:
                (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return Path(folder)

    return make


class Obedient(Model):
    """Takes the instruction as a JSON list of steps: a command, or a tool's name and arguments."""

    async def respond(self, request):
        steps = json.loads(request.input[0]["content"])
        done = sum(item.get("type") == "function_call_output" for item in request.input)
        if done == len(steps):
            return Response.of("Done.")
        name, arguments = ("bash", {"command": steps[done]}) if isinstance(steps[done], str) else steps[done]
        return Response.of(tool_calls=[call(name, **arguments)])


@pytest.fixture(params=["bubblewrap", pytest.param("podman", marks=pytest.mark.full)])
def sandbox(request):
    options = {} if request.param == "bubblewrap" else request.getfixturevalue(request.param).options
    return {"sandbox": request.param, "sandbox_options": options}


@pytest.fixture
def play(make_task, sandbox):
    """`play(step, ...)` has a model take these steps in a task. It returns the rollout and what the model was shown."""

    def run(*steps, files=(), **settings):
        make_task("task", {"instruction.md": json.dumps(steps), **dict(files)})
        (rollout,) = stream(target="task", model=Obedient(), max_failure_rate=None, **sandbox, **settings)
        return rollout, [item["output"] for item in rollout.response.output if item["type"] == "function_call_output"]

    return run
