"""The reference workload as an Inspect task, for `peers.py`."""

import json

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool


@tool
def get_weather():
    async def execute(city: str) -> str:
        """Report the weather in a city.

        Args:
            city: Its name.
        """
        return json.dumps({"city": city, "weather_description": f"The weather in {city} is cold."})

    return execute


@scorer(metrics=[mean()])
def called():
    async def score(state, target):
        return Score(value=float(any(one.role == "tool" and one.function == "get_weather" for one in state.messages)))

    return score


@task
def weather(rollouts: int):
    samples = [Sample(input=f"What is the weather in city {number}?") for number in range(rollouts)]
    return Task(dataset=samples, solver=[use_tools(get_weather()), generate()], scorer=called())
