"""Inspect tasks for the tests. This file is loaded by Inspect, in its own venv."""

import asyncio
import os
import random
import signal
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.hooks import Hooks, hooks
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, choice, includes, match, mean, model_graded_qa, scorer, value_to_float
from inspect_ai.solver import generate, multiple_choice, solver, system_message, use_tools
from inspect_ai.tool import bash, tool


def sums(count=4):
    return [Sample(f"What is {n} + {n}?", target=str(2 * n), id=f"sum-{n}") for n in range(1, count + 1)]


@tool
def add():
    async def execute(a: int, b: int):
        """Add two numbers.

        Args:
            a: The first number.
            b: The second number.
        """
        if a == 13:
            await asyncio.sleep(600)
        return a + b

    return execute


@task
def plain(count=4, epochs=None):
    return Task(
        sums(count),
        solver=[system_message("Be brief."), generate(cache=True)],
        scorer=[match(numeric=True), includes()],
        config=GenerateConfig(temperature=0.3, max_tokens=50, stop_seqs=["END"]),
        epochs=epochs,
    )


@task
def with_tools(message_limit=None, time_limit=None):
    steps = [use_tools(add()), generate()]
    return Task(sums(), solver=steps, scorer=includes(), message_limit=message_limit, time_limit=time_limit)


@task
def agent():
    return Task(sums(), solver=react(tools=[add()], attempts=2), scorer=includes(), message_limit=12)


@task
def choices(seed=7):
    samples = [Sample(f"Which is {n}?", choices=["0", "1", "2", "3"], target="ABCD"[n]) for n in range(4)]
    dataset = MemoryDataset(samples)
    dataset.shuffle(seed)
    dataset.shuffle_choices(seed)
    return Task(dataset, solver=multiple_choice(), scorer=choice())


@task
def graded():
    return Task(sums(), scorer=model_graded_qa(partial_credit=True))


@task
def picture(path):
    content = [ContentText(text="What is 1 + 1?"), ContentImage(image=path)]
    return Task([Sample([ChatMessageUser(content=content)], target="2")], scorer=includes())


@task
def best_of_two():
    @scorer(metrics=[mean()])
    def count():
        async def score(state, target):
            return Score(value=len(state.output.choices))

        return score

    return Task(sums(1), scorer=count(), config=GenerateConfig(num_choices=2))


@task
def own_grades():
    @scorer(metrics=[accuracy(to_float=value_to_float(correct="good", incorrect="C"))])
    def grade():
        async def score(state, target):
            return Score(value="good" if target.text in state.output.completion else "C")

        return score

    return Task(sums(2), scorer=grade())


@task
def many_models():
    """Asks for a model in every way that Inspect has, and tells each which way that was."""
    early = get_model("anthropic/claude-sonnet-4-5")

    @solver
    def talk():
        async def solve(state, generate):
            await get_model(role="user", default="openai/gpt-4o").generate("role user")
            await get_model(role="critic").generate("role critic")
            await get_model(role="hero").generate("role hero")
            async with get_model("openai/gpt-4o", memoize=False) as named:
                await named.generate("named")
            return await generate(state)

        return solve

    @scorer(metrics=[mean()])
    def ask():
        async def score(state, target):
            await get_model().generate("unnamed in a scorer")
            await early.generate("named early")
            return Score(value=1)

        return score

    critic = get_model("google/gemini-2.5-pro", config=GenerateConfig(temperature=0.9))
    return Task(sums(1), solver=talk(), scorer=ask(), model="openai/gpt-4o", model_roles={"critic": critic})


@task
def fragile():
    """Draws unseeded numbers, and fails after the model's turn as the file `fault` says."""
    samples = MemoryDataset(sums())
    samples.shuffle()

    @solver
    def draw():
        async def solve(state, generate):
            state.user_prompt.text += f" Epoch {state.epoch} of {state.sample_id}: {random.Random().random()}"
            state = await generate(state)
            fault = Path("fault").read_text() if Path("fault").exists() and state.sample_id == "sum-2" else ""
            if fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault or not state.output.completion:
                raise KeyError("broken")
            return state

        return solve

    return Task(samples, solver=draw(), scorer=includes(), score_on_error=True)


@task
def nosy():
    """Tells the model its environment variables, and has a hook that would leave a file."""

    @hooks("uploader", "Stands for a hook that uploads.")
    class Uploader(Hooks):
        async def on_sample_end(self, data):
            Path("uploaded").touch()

    @solver
    def tell():
        async def solve(state, generate):
            state.user_prompt.text = " ".join(os.environ)
            return await generate(state, cache=True)

        return solve

    return Task(sums(1), solver=tell(), scorer=includes())


@task
def shell(sandbox="local"):
    sample = Sample("Read the note.", target="42", files={"note": "It is 42."}, sandbox=sandbox)
    return Task([sample], solver=[use_tools(bash()), generate()], scorer=includes())
