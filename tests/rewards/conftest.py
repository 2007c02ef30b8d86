from pathlib import Path

import pytest

import gym_core
from gym_core import Response, current_episode
from gym_core.testing import ScriptedModel

SEARCH_QA = Path(__file__).parents[2] / "examples/search_qa"


class ByRepeat(gym_core.Model):
    """Plays the nth script in the nth rollout of each task, and counts its calls."""

    def __init__(self, *scripts):
        super().__init__()
        self.models = [ScriptedModel(*script) for script in scripts]

    @property
    def calls(self):
        return sum(len(model.requests) for model in self.models)

    async def respond(self, request) -> Response:
        return await self.models[current_episode().rollout_index % len(self.models)].respond(request)


@pytest.fixture
def by_repeat():
    return ByRepeat


@pytest.fixture
def search_qa():
    return {"environment": "search_qa", "search_dir": SEARCH_QA}


@pytest.fixture
def run():
    """`run(environment, *turns, tasks=1, **settings)` gives the summary, and the stored rollouts in order."""

    def run(environment, *turns, tasks=1, **settings):
        rows = [{"input": f"Task {number}.", "number": number} for number in range(tasks)]
        usual = {"environment": environment, "input": rows, "model": ScriptedModel(*turns), "output": "out"}
        summary = gym_core.evaluate(**usual | settings)
        rollouts = gym_core.StoredRun(summary.output).rollouts(failures=True)
        return summary, sorted(rollouts, key=lambda one: (one.task_index, one.rollout_index))

    return run
