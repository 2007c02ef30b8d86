"""The runs that each exporter is tried on: one with every kind of rollout, one with parts, and two with players."""

import base64
import json
import os
import shutil
import socket
import struct
import subprocess
import time
import uuid
from pathlib import Path

import httpx
import pytest

from gym_core import (
    Environment,
    Model,
    MultiplayerEnvironment,
    Response,
    ToolCall,
    Usage,
    Verdict,
    current_episode,
    evaluate,
    group_reward,
    reward,
    text_of,
    tool,
)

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
    for name in counts:
        shutil.copytree(shared / "nemo-gym/recorded" / name, name)
        Path(name).chmod(0o755)  # The copy of a read-only folder is read-only.
    return {Path(name): one for name, one in counts.items()}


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
def mlflow_server(peers, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [peers / "mlflow", "server", f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen([*command, "--artifacts-destination=store"], env=environment, start_new_session=True)
    try:
        while server.poll() is None:
            try:
                httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, 9)
        server.wait()


@pytest.fixture
def wandb_records(monkeypatch):
    """`wandb_records(file)` yields the records of an offline run."""
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")  # For the import in this process.
    return _wandb_records


def _wandb_records(file):
    """The file is a LevelDB log: blocks of 32 KB with fragments, of which types 1 and 4 end a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = file.read_bytes(), 7, b""
    while at < len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


@pytest.fixture
def fanned_out():
    """A run in which two environments have a task of the same index."""
    rows = [{"input": "Greet", "answer": "hello", "environment": one, "_ng_task_index": 0} for one in ("Quiz", "Exam")]
    evaluate(environment=[Quiz, type("Exam", (Quiz,), {})], model=Pupil(), input=rows, output="fan")
    return Path("fan")


class Search(Environment):
    """Each search costs 0.05, and a guess that is written in capitals gets a bonus of 1.5, right or wrong."""

    answer = None

    @tool
    def search(self) -> str:
        """Search."""
        self.add_reward(-0.05)
        return "Nothing."

    @tool
    def submit(self, answer: str) -> str:
        """Hand in the answer."""
        self.answer = answer
        self.end_episode()
        return "Submitted."

    def verify(self, task, response):
        if self.answer == "crash":
            raise RuntimeError("the grader broke")
        return Verdict(float(self.answer.lower() == task.answer), masked=self.answer == "mask")

    @reward(weight=1.5)
    def loud(self, task, response):
        return self.answer.isupper()

    @group_reward(weight=0)
    def rivals(self, task, rollouts):
        return [len(rollouts) - 1] * len(rollouts)


GUESSES = {
    "oslo": [(2, "oslo"), (0, "BERGEN"), (1, "oslo"), (1, "oslo"), (0, "bergen")],
    "lima": [(1, "lima"), (0, "CUSCO"), (0, "CUSCO"), (0, "crash"), (0, "mask")],
    "rome": [(0, "rome"), (1, "ROME"), (0, "rome"), (0, "rome"), (0, "rome")],
}
"""For each task's answer, how often each rollout searches and what it then submits."""


class Searcher(Model):
    async def respond(self, request):
        episode, step = current_episode(), sum(item.get("type") == "function_call" for item in request.input)
        searches, guess = [*GUESSES.values()][episode.task_index][episode.rollout_index]
        name, arguments = ("search", {}) if step < searches else ("submit", {"answer": guess})
        return Response.of(tool_calls=[ToolCall(name, json.dumps(arguments), uuid.uuid4().hex)], model="searcher")


class Duel(MultiplayerEnvironment):
    """North bids, south bids, and north has the last word. The higher bid wins, and north's costs it a tenth."""

    players = ("north", "south")

    def setup(self, task):
        self.bids = []
        return "north's secret"

    def reply(self, response):
        if len(self.bids) == 2:
            return None
        self.bids.append(int(response.text.split()[-1]))
        if self.player == "north":
            self.add_reward(-self.bids[0] / 10)
        self.player = "south" if self.player == "north" else "north"
        return f"{self.player}'s secret"

    def verify(self, task, response):
        return {"north": float(self.bids[0] > self.bids[1]), "south": float(self.bids[0] < self.bids[1])}


class Bidder(Model):
    """North bids 1 and then 3 in a task's two rollouts, and south bids 2."""

    name = "bidder"

    async def respond(self, request):
        player = text_of(request.input[-1]["content"]).partition("'")[0]
        bid = 2 if player == "south" else 1 + 2 * current_episode().rollout_index
        usage = Usage(input_tokens=10, output_tokens=3, total_tokens=13)
        return Response.of(f"{self.name} as {player}: {bid}", model=self.name, usage=usage)


class Rival(Bidder):
    name = "rival"


@pytest.fixture(scope="session")
def _composed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("composed")
    tasks = [{"input": f"Find {answer[0]}", "answer": answer} for answer in GUESSES]
    summary = evaluate(environment=Search, model=Searcher(), input=tasks, num_repeats=5, output=folder / "shaped")
    assert (summary.scored, summary.failed) == (14, 1)
    duel = {"environment": Duel, "model": Bidder(), "input": [{"input": "Bid"}, {"input": "Again"}], "num_repeats": 2}
    evaluate(**duel, output=folder / "self_play")
    evaluate(**duel, models={"south": Rival()}, output=folder / "versus")
    return folder


@pytest.fixture
def shaped(_composed):
    """A copy of a run with step rewards, a part and a group reward. Nine of its 13 measured rollouts are right."""
    return Path(shutil.copytree(_composed / "shaped", "shaped"))


@pytest.fixture
def self_play(_composed):
    """A copy of a run of four duels, in which the policy plays both players."""
    return Path(shutil.copytree(_composed / "self_play", "self_play"))


@pytest.fixture
def versus(_composed):
    """The same, with another model as south."""
    return Path(shutil.copytree(_composed / "versus", "versus"))


@pytest.fixture
def search_environment():
    return Search


@pytest.fixture
def duel():
    """`duel(model, *rivals)` plays one duel into `out`. Another model than the policy plays the named players."""

    def play(model, *rivals):
        models = {name: Rival() for name in rivals}
        evaluate(environment=Duel, model=model, models=models, input=[{"input": "Bid"}], output="out")

    return play
