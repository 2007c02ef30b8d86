"""Building on a built-in environment or benchmark without copying it."""

import json
from pathlib import Path

import pytest

import gym_core
from gym_core import GymError, reward
from gym_core.testing import play

MANIFEST = """
    benchmarks:
      terse:
        benchmark: gsm8k
        prompt: {user: "Only the number: {question}"}
      lenient:
        benchmark: terse
        environment: mentions
      worked:
        benchmark: lenient
        mapping: mine:with_solution
      lost: {benchmark: gsm9k}
    environments:
      mentions: {target: "mine:Mentions"}
"""
MINE = """
    from gym_core import Environment

    class Mentions(Environment):
        def verify(self, task, response):
            return task.answer in response.text

    def with_solution(row):
        return {"question": row["question"], "answer": row["answer"]}
"""


def test_a_manifest_gives_a_benchmark_another_prompt_grader_or_mapping(gym, write, serve):
    write({"gym.yaml": MANIFEST, "mine.py": MINE, "source.jsonl": '{"question": "6 x 7?", "answer": "So. #### 42"}'})
    gym("eval", "prepare", "--benchmark", "terse", "--source", "source.jsonl", "--allow-unpinned")
    server = serve(lambda body: {"choices": [{"message": {"content": "42 or 43"}, "finish_reason": "stop"}]})

    def reward_of(name):  # They all use the one copy of the source.
        command = ["eval", "run", "--benchmark", name, "--allow-unpinned", "--model-url", server.url, "--json"]
        return json.loads(gym(*command).stdout)["mean_reward"]

    assert [reward_of(name) for name in ("gsm8k", "terse", "lenient", "worked")] == [0, 0, 1, 0]
    prompts = [request["messages"][0]["content"] for request in server.requests]
    assert prompts[0].startswith("Work through") and prompts[1:] == ["Only the number: 6 x 7?"] * 3
    gym("env", "validate", "lenient", "+allow_unpinned=true")
    assert "Did you mean 'gsm8k'?" in gym("eval", "run", "--benchmark", "lost", status=1).stderr


def test_another_grader_gets_none_of_the_first_ones_options(write):
    manifest = """
        benchmarks:
          first: {environment: calculator, options: {size: 3}, source: rows.jsonl, reward: {range: [0, 5]}}
          second: {benchmark: first, environment: mentions}
        environments:
          mentions: {target: "mine:Mentions"}
    """
    write({"gym.yaml": manifest, "mine.py": MINE, "rows.jsonl": '{"input": "Six?", "answer": "6"}'})
    summary = gym_core.evaluate(benchmark="second", model=gym_core.testing.ScriptedModel("6"))
    assert (summary.mean_reward, summary.environments["second"].reward_range) == (1, (0, 1))


def test_a_registered_class_can_be_subclassed():
    class Boxed(gym_core.environment_class("gsm8k")):
        @reward(weight=0.5)
        def boxed(self, task, response):
            return "boxed" in response.text

    assert issubclass(Boxed, gym_core.environment_class("math"))
    assert play(Boxed, "\\boxed{42}", task={"input": "6 x 7?", "answer": 42}).reward == 1.5
    with pytest.raises(GymError, match="Did you mean 'calculator'"):
        gym_core.environment_class("calculater")


def test_the_class_has_the_options_of_its_manifest(write):
    write({"plugins/few/gym.yaml": "environments: {few: {environment: calculator, options: {size: 3}}}"})
    few = gym_core.environment_class("few", search_dir=Path("plugins"))
    assert len(list(few().tasks("validation"))) == 3
    assert len(list(few(size=5).tasks("validation"))) == 5
    with pytest.raises(GymError, match="size"):
        few(size=-1)
    assert gym_core.environment_class("calculator")().config.size != 3
