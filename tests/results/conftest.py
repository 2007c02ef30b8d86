import inspect
import json
import shutil
from pathlib import Path

import pytest

from gym_core import Environment, Model, ModelError, Response, Verdict, evaluate
from gym_core.cli.parser import parse


class Scripted(Model):
    """Says the next reward that it was given for the question. `None` fails."""

    def __init__(self, rewards):
        super().__init__()
        self.left = {question: list(listed) for question, listed in rewards.items()}

    async def respond(self, request):
        if (reward := self.left[request.input[-1]["content"]].pop(0)) is None:
            raise ModelError("scripted fault")
        return Response.of(str(reward))


class Said(Environment):
    def verify(self, task, response):
        masked = response.text == "masked"
        return Verdict(0 if masked else float(response.text), details={"said": response.text}, masked=masked)


@pytest.fixture
def make_run():
    """`make_run("out", {"question": [1, 0]})` makes a real run in which each task's repeats get these rewards."""

    def make(output, rewards, fields=lambda question: {}, environment=Said, **settings):
        tasks = [{"input": question, **fields(question)} for question in rewards]
        repeats = len(next(iter(rewards.values())))
        settings = {"num_repeats": repeats, "concurrency": 1, "max_failure_rate": None, **settings}
        evaluate(environment=environment, model=Scripted(rewards), input=tasks, output=output, **settings)
        return output

    return make


@pytest.fixture
def recorded(shared):
    """`recorded("mcqa", "copy")` copies one of NeMo Gym's runs here."""

    def copy(name, folder=None):
        Path(folder := folder or name).mkdir(parents=True)
        for file in (shared / "nemo-gym/recorded" / name).glob("*.json*"):
            shutil.copyfile(file, Path(folder, file.name))
        return folder

    return copy


@pytest.fixture
def read():
    return lambda path: [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture
def rewrite(read):
    """`rewrite(path, change)` puts `change(rows)` in the place of a file's rows."""
    return lambda path, change: Path(path).write_text("".join(json.dumps(row) + "\n" for row in change(read(path))))


@pytest.fixture
def declare(write):
    """`declare("{range: [0, 10]}")` offers `Said` under a manifest with this `reward`, and returns its name."""

    def offer(reward):
        manifest = f"environments: {{scaled: {{target: 'scaled:Said', description: Scaled, reward: {reward}}}}}"
        write({"gym.yaml": manifest, "scaled.py": f"from gym_core import *\n{inspect.getsource(Said)}"})
        return "scaled"

    return offer


@pytest.fixture
def command(capsys):
    """`command("eval aggregate a")` runs it in this process, and returns its exit status and what it printed."""

    def run(line):
        capsys.readouterr()
        call = parse(line.split())
        return call.command.handler(call), capsys.readouterr().out

    return run
