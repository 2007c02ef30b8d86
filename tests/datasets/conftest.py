from types import SimpleNamespace

import pytest

from gym_core import Environment, Model, Response, evaluate, read_rollouts, read_rows
from tests.storages.fixtures import bucket, cli, hub, waits  # noqa: F401


class Parrot(Model):
    def __init__(self):
        self.requests = []

    async def respond(self, request):
        self.requests.append(request)
        return Response.of(request.input[-1]["content"])


class Exact(Environment):
    async def verify(self, task, response):
        return float(response.text == task.get("answer"))


@pytest.fixture
def parrot():
    """A model that repeats the last message, and keeps its `requests`."""
    return Parrot()


@pytest.fixture
def run(parrot):
    """`run(rows or file, **settings)` gives the `summary`, the `rollouts` in order, and the materialized `inputs`."""

    def evaluation(tasks, **settings):
        selected = {} if "benchmark" in settings else {"environment": Exact}
        summary = evaluate(**selected | settings, input=tasks, model=parrot, concurrency=1, output="out")
        inputs = list(read_rows("out/rollouts_materialized_inputs.jsonl"))
        return SimpleNamespace(summary=summary, rollouts=list(read_rollouts("out")), inputs=inputs)

    return evaluation
