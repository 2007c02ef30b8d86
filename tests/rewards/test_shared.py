import asyncio
import time
from pathlib import Path

import pytest
from pydantic import BaseModel

import gym_core
from gym_core import Environment, GymError, Request, Reward, model_for, shared, tool
from gym_core.testing import ScriptedModel, call

SLOW = """
    import os, time
    from gym_core import Environment, shared

    def note(text):
        with open("events", "a") as events:
            events.write(f"{text} {os.getpid()}\\n")

    class Slow(Environment):
        @shared
        def index(self):
            time.sleep(float(os.environ.get("LOAD_SECONDS", 0)))
            note("built")
            yield 1
            note("closed")

        def verify(self, task, response):
            return self.index
"""


def test_a_resource_is_built_once_before_the_first_episode_and_outside_the_deadlines(run):
    events = []

    class Indexed(Environment):
        @shared
        def index(self):
            events.append("built")
            time.sleep(0.3)
            yield {"a": 1}
            events.append("closed")

        @tool
        def look(self) -> int:
            """Look."""
            events.append("used")
            return self.index["a"]

        def verify(self, task, response):
            return response.output[1]["output"] == "1"

    summary, _ = run(Indexed, call("look"), "Done.", tasks=250, tool_timeout_seconds=0.25)
    assert summary.mean_reward == 1
    assert events == ["built", *["used"] * 250, "closed"]


def test_resources_may_be_async_use_each_other_the_options_and_a_judge(run):
    closed = []

    class Several(Environment):
        needs = ("judge",)

        class Config(BaseModel):
            size: int = 1

        @shared
        async def first(self):
            yield int((await model_for("judge").respond(Request(input="A number?"))).text) * self.config.size
            await asyncio.sleep(0)
            closed.append("first")

        @shared
        def second(self):
            yield self.first + 1
            closed.append("second")

        @shared
        async def third(self):
            return self.second * 10

        def verify(self, task, response):
            return self.third

    summary, _ = run(Several, "Hi.", environment_options={"size": 2}, models={"judge": ScriptedModel("3")})
    assert (summary.mean_reward, closed) == (70, ["second", "first"])


def test_tasks_prepare_and_init_see_the_same_resource():
    built = []

    class Early(Environment):
        def __init__(self):
            self.size = len(self.words)

        @shared
        def words(self):
            built.append(1)
            return ["a", "b"]

        def tasks(self, split):
            return [{"word": word} for word in self.words]

        def prepare(self, task, request):
            return request.extended([{"role": "user", "content": f"{task.word} of {self.words}"}])

        def verify(self, task, response):
            return self.size

    assert gym_core.evaluate(environment=Early, model=ScriptedModel("Hi.")).mean_reward == 2
    assert built == [1]
    assert Early().words == ["a", "b"]  # An instance in a unit test builds its own.


def test_an_async_resource_in_tasks_says_what_to_do():
    class TooEarly(Environment):
        @shared
        async def words(self):
            return ["a"]

        def tasks(self, split):
            return [{"input": word} for word in self.words]

        def verify(self, task, response):
            return 1

    with pytest.raises(GymError, match=r"TooEarly\.words is async.*plain def"):
        gym_core.evaluate(environment=TooEarly, model=ScriptedModel("Hi."))


def test_a_resource_that_raises_stops_the_run_before_any_model_call(run):
    closed = []

    class Broken(Environment):
        @shared
        def fine(self):
            yield 1
            closed.append("fine")

        @shared
        def index(self):
            return Path("no-corpus").read_text()

        def verify(self, task, response):
            return 1

    model = ScriptedModel("Hi.")
    with pytest.raises(GymError, match=r"Broken\.index could not be built: FileNotFoundError.*test_shared\.py:\d+"):
        run(Broken, model=model)
    assert (model.requests, closed) == ([], ["fine"])
    assert not Path("out/rollouts.jsonl").exists()


def test_a_cleanup_that_raises_is_a_warning(run, caplog):
    class Messy(Environment):
        @shared
        def index(self):
            yield 1
            raise OSError("stuck")

        def verify(self, task, response):
            return self.index

    assert run(Messy, "Hi.")[0].mean_reward == 1
    assert "Cleaning up the shared resource 'index' failed: OSError: stuck" in caplog.text


def test_a_reward_plugin_can_have_a_resource(run):
    built = []

    class Listed(Reward):
        @shared
        async def words(self):
            built.append(1)
            return {"Hi."}

        def score(self, task, response):
            return response.text in self.words

    class Plain(Environment):
        def verify(self, task, response):
            return 1

    assert (run(Plain, "Hi.", tasks=5, reward=Listed())[0].mean_reward, built) == (2, [1])


@pytest.mark.parametrize(
    ("settings", "processes"),
    [({"workers": 2}, 2), ({"placement": "process"}, 1)],
    ids=["workers", "process"],
)
def test_each_process_that_plays_builds_it_once(run, write, settings, processes):
    write({"slow.py": SLOW, "gym.yaml": "environments: {slow: {target: 'slow:Slow'}}"})
    assert run("slow", "Hi.", tasks=20, **settings)[0].mean_reward == 1
    events = Path("events").read_text().splitlines()
    assert len(set(events)) == len(events) == 2 * processes


@pytest.mark.slow
def test_a_child_process_may_take_longer_to_build_it_than_it_may_to_start(run, write, monkeypatch):
    write({"slow.py": SLOW, "gym.yaml": "environments: {slow: {target: 'slow:Slow'}}"})
    monkeypatch.setenv("LOAD_SECONDS", "9")
    assert run("slow", "Hi.", placement="process", server_spinup_timeout_seconds=8)[0].mean_reward == 1
