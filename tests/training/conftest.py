import asyncio
import random

import pytest

from gym_core import Collector, Environment, Model, Response, current_episode


class Sums(Environment):
    """Its odd tasks give a learning signal, and its even ones do not."""

    def tasks(self, split):
        return ({"input": f"{type(self).__name__} {split} {number}", "number": number} for number in range(10))

    async def verify(self, task, response):
        return task.number % 2 * current_episode().rollout_index


class Code(Sums):
    pass


class Echo(Model):
    """Repeats the question, after a heavy-tailed wait of about `seconds`."""

    def __init__(self, seconds=0.0):
        super().__init__()
        self.seconds, self.asked, self._dice = seconds, [], random.Random(0)

    async def respond(self, request):
        self.asked.append(request.input[-1]["content"])
        await asyncio.sleep(self.seconds * min(self._dice.lognormvariate(0, 1.5), 30))
        return Response.of(request.input[-1]["content"])


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
def collector_of(echo):
    """`collector_of(**settings)` has the environments Sums and Code, and groups of two."""
    return lambda **more: Collector(**{"environment": [Sums, Code], "model": echo, "num_repeats": 2} | more)


@pytest.fixture
def sums():
    return Sums
