"""One run with every kind of rollout, which each exporter is tried on."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gym_core import Environment, Model, Response, ToolCall, Usage, Verdict, current_episode, evaluate, tool

IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(b'a picture').decode()}"}
TASKS = [
    {"input": "Greet", "answer": "hello", "level": 1, "weight": 1},
    {"input": "Add 2 and 2", "answer": "4", "level": "1", "weight": 0.5},
    {"input": "Misbehave", "answer": "sorry", "level": [1], "serial": 2**70},
    {"input": "Be left out", "answer": "yes"},
    {"input": [{"role": "user", "content": [{"type": "input_text", "text": "Look"}, IMAGE]}], "answer": "cat"},
]
SCRIPTS = [
    [["hello"], ["hi"], ["hello"]],
    [["5"], [ToolCall("add", '{"a": 2, "b": 2}', "first"), "<think>It said 4.</think>4"], ["four"]],
    [["=cmd|' /C calc'!A0\x1b[2J\x00 \ud83d"], [ToolCall("add", '{"a": NaN', "bad"), "sorry"], ["sorry"]],
    [["crash"], ["mask"], [Response.of("yes", incomplete="max_output_tokens")]],
    [["cat"], ["cat"], ["cat"]],
]
"""For each task, the turns of its three rollouts."""


class Quiz(Environment):
    @tool
    def add(self, a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    def verify(self, task, response):
        if response.text == "crash":
            raise RuntimeError("the grader broke")
        reward = 0.5 if response.text == "four" else float(response.text == task.answer)
        details = {"extracted_answer": response.text[:5]}
        return Verdict(reward, components={"right": reward}, details=details, masked=response.text == "mask")


class Pupil(Model):
    async def respond(self, request):
        episode, step = current_episode(), sum(item.get("type") == "function_call" for item in request.input)
        turn = SCRIPTS[episode.task_index][episode.rollout_index][step]
        if not isinstance(turn, Response):
            turn = Response.of(turn) if isinstance(turn, str) else Response.of(tool_calls=[turn])
        usage = Usage(input_tokens=10 + step, output_tokens=3, total_tokens=13 + step)
        return turn.model_copy(update={"model": "pupil", "usage": usage})


@pytest.fixture(scope="session")
def quiz(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quiz")
    summary = evaluate(environment=Quiz, model=Pupil(), input=TASKS, num_repeats=3, concurrency=1, output=folder)
    assert (summary.scored, summary.failed) == (14, 1)
    return folder


@pytest.fixture
def run(quiz):
    """A copy of the run, in the folder `run`. Its 13 measured rewards sum to 9.5."""
    return Path(shutil.copytree(quiz, "run"))


@pytest.fixture
def recorded(shared):
    """Copies of NeMo Gym's runs, each with its numbers of scored and failed rollouts."""
    counts = {"example_single_tool_call": (6, 0), "mcqa": (8, 0), "mcqa_one_failure": (3, 1)}
    return {Path(shutil.copytree(shared / "nemo-gym/recorded" / name, name)): one for name, one in counts.items()}


@pytest.fixture
def export(gym):
    """`export("csv", run)` returns the receipt."""
    return lambda *words: json.loads(gym("eval", "export", *words, "--json").stdout)


@pytest.fixture
def loopback_only():
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        pytest.skip("runs other projects' clients, so only where loopback is the whole network")


@pytest.fixture
def peers(loopback_only):
    """The programs of a venv with Harbor, Inspect, MLflow, W&B and datasets."""
    folder = Path(__file__).parents[2] / "build/exports/bin"
    assert (folder / "python").exists(), "run `make test-full`, which builds build/exports"
    return folder


@pytest.fixture
def ask_peer(peers):
    """`ask_peer(code, *arguments)` runs Python there, and returns the JSON that it printed last."""

    def ask(code, *arguments):
        done = subprocess.run([peers / "python", "-c", code, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return ask


@pytest.fixture
def fanned_out():
    """A run in which two environments have a task of the same index."""
    rows = [{"input": "Greet", "answer": "hello", "environment": one, "_ng_task_index": 0} for one in ("Quiz", "Exam")]
    evaluate(environment=[Quiz, type("Exam", (Quiz,), {})], model=Pupil(), input=rows, output="fan")
    return Path("fan")
