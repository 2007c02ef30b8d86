import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gym_core import Environment, GymError, evaluate, read_rollouts
from gym_core.testing import check_contracts

GYM = str(Path(sys.executable).with_name("gym"))
PID = 'special {"what": "pid"}'
ROWS = [
    {"input": 'add {"amount": 2}; add {"amount": -1}; nothing {}; verify {}; add {"amount; Done.', "target": 4},
    {"input": "Done.", "target": 1, "mask": True},
    {"input": 'special {"what": "crash"}', "target": 0},
]


def stored(summary):
    rollouts = sorted(
        [*read_rollouts(summary.output), *read_rollouts(summary.failures_file)], key=lambda one: one.task_index
    )
    return [
        (
            one.request,
            [item.get("output") for item in one.response.output],
            one.verdict,
            one.failure and (one.failure.stage, one.failure.type, one.failure.message),
        )
        for one in rollouts
    ]


def test_every_placement_gives_the_same_rollouts(shop, model, start, closings):
    common = {"environment": "counter", "model_url": model.url, "input": ROWS}
    options = {"environment_options": {"step": 2}}
    inline = stored(evaluate(**common, **options))
    assert inline[0][2].reward == 1 and inline[2][3][:2] == ("tool", "ConnectionError")
    assert stored(evaluate(**common, **options, placement="process")) == inline
    url = start(environment="counter", **options).urls["counter"]
    assert stored(evaluate(**common | {"environment": "any_name"}, environment_url=url)) == inline
    assert closings() == 9
    assert evaluate(environment="counter", model_url=model.url, environment_url=url).scored == 3
    with pytest.raises(GymError, match="Counter, not the Dice"):
        evaluate(**common | {"environment": "dice"}, environment_url=url)
    with pytest.raises(GymError, match=r"row 1: 'target' is missing"):
        evaluate(**common | {"input": [{"input": "x"}]}, environment_url=url)


def test_a_run_resumes_under_another_placement(shop, model):
    common = {"environment": "counter", "model_url": model.url}
    evaluate(**common)
    assert evaluate(**common, placement="process", resume=True).scored == 3 == len(model.requests)


def test_a_child_reaches_its_judge_through_us(shop, model, serve):
    judge, rows = serve(model.handler), [{"input": text} for text in ("yes", "no", "perhaps", "x; refuse")]
    summary = evaluate(environment="judged", model_url=model.url, judge_url=judge.url, input=rows, placement="process")
    assert (summary.mean_reward, len(judge.requests)) == (0.5, 4)
    failures = [json.loads(line) for line in summary.failures_file.read_text().splitlines()]
    assert {(one["_ng_failure_class"], one["_ng_failure_type"]) for one in failures} == {
        ("judge_failed", "JudgeFailed"),
        ("judge_failed", "ModelError"),
    }


def test_a_child_that_dies_fails_its_episode_is_restarted_and_gets_no_call_twice(shop, model, is_alive):
    rows = [{"input": text, "target": 0} for text in (PID, 'special {"what": "die"}', f"{PID}; again")]
    summary = evaluate(environment="counter", model_url=model.url, input=rows, placement="process", concurrency=1)
    assert (summary.scored, summary.failed) == (2, 1)
    assert Path("calls").read_text().split() == ["pid", "die", "pid"]
    pids = [int(one.response.output[1]["output"]) for one in read_rollouts(summary.output)]
    assert pids[0] != pids[1] and not any(map(is_alive, pids))


def test_servers_whose_child_does_not_come_back_stop(shop, start):
    running = start(environment="counter", placement="process")
    Path("shop.py").write_text("raise ImportError('gone')")
    client = running.client("counter")
    client.post("/seed_session", json={"target": 0})
    assert client.post("/special", json={"what": "die"}).status_code == 500
    with pytest.raises(GymError, match="ImportError: gone"):
        running.helper.run_forever()


def test_a_frozen_child_is_given_up(write, model):
    source = """
        import time
        from gym_core import Environment
        class Frozen(Environment):
            async def verify(self, task, response):
                time.sleep(600 * (response.text == "freeze"))
                return 1
        """
    write({"frozen.py": source, "gym.yaml": "environments: {frozen: {target: 'frozen:Frozen', placement: process}}"})
    limits = {"grader_timeout_seconds": 3, "tool_timeout_seconds": 3, "concurrency": 1}
    summary = evaluate(environment="frozen", model_url=model.url, input=[{"input": "freeze"}, {"input": "x"}], **limits)
    assert (summary.scored, summary.failed) == (1, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_child_outlives_us(shop, model, eventually, is_alive, number):
    Path("tasks.jsonl").write_text(json.dumps({"input": f'{PID}; special {{"what": "hang"}}', "target": 0}))
    command = [GYM, "eval", "run", "--environment", "counter", "--placement", "process", "-i", "tasks.jsonl"]
    with subprocess.Popen([*command, "--model-url", model.url], stderr=subprocess.DEVNULL) as run:
        eventually(lambda: Path("calls").exists() and "hang" in Path("calls").read_text())
        child = int(model.requests[-1]["messages"][-1]["content"])
        run.send_signal(number)
    eventually(lambda: not is_alive(child))
    assert Path("closed").exists()


def test_a_venv_has_its_own_dependency_and_is_built_once(gym, write, model):
    with zipfile.ZipFile("riddle-1.5-py3-none-any.whl", "w") as wheel:
        wheel.writestr("riddle.py", "ANSWER = 'echo'")
        wheel.writestr("riddle-1.5.dist-info/METADATA", "Metadata-Version: 2.1\nName: riddle\nVersion: 1.5\n")
        wheel.writestr("riddle-1.5.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("riddle-1.5.dist-info/RECORD", "")
    source = """
        import riddle
        from gym_core import Environment
        class Sphinx(Environment):
            def tasks(self, split):
                return [{"input": "echo"}, {"input": "wind"}]
            def verify(self, task, response):
                return response.text == riddle.ANSWER
        """
    entry = "{target: 'sphinx_gate:Sphinx', placement: venv, requirements: [./riddle-1.5-py3-none-any.whl]}"
    write({"sphinx_gate.py": source, "gym.yaml": f"environments: {{sphinx: {entry}}}"})
    assert "Building" in gym("env", "prefetch", "--environment", "sphinx").stderr
    done = gym("eval", "run", "--environment", "sphinx", "--model-url", model.url, "--json")
    assert json.loads(done.stdout)["mean_reward"] == 0.5 and "Building" not in done.stderr
    assert json.loads(gym("env", "packages", "sphinx", "--json").stdout) == [{"name": "riddle", "version": "1.5"}]
    assert (
        "no module 'riddle'" in gym("eval", "run", "--environment", "sphinx", "--placement", "inline", status=1).stderr
    )
    again = subprocess.run([Path(GYM).with_name("ng_reinstall")], capture_output=True, text=True)
    assert "Rebuilt 1 cached venv" in again.stdout and "pip install --force-reinstall" in again.stdout
    write({"gym.yaml": f"environments: {{sphinx: {entry.replace('1.5', '9')}}}"})
    assert "Cannot build the virtual environment" in gym("env", "prefetch", "--environment", "sphinx", status=1).stderr


def test_what_cannot_be_placed_is_refused_before_the_run(shop, model):
    class Local(Environment):
        def verify(self, task, response):
            return 1

    common = {"model_url": model.url, "input": ROWS}
    for settings, words in [
        ({"environment": Local, "placement": "process"}, "top of a module"),
        ({"environment": "counter", "placement": "proces"}, "Did you mean 'process'"),
        ({"environment": "counter", "placement": "url"}, "--environment-url"),
        ({"environment": "counter", "placement": {"countr": "process"}}, "Did you mean 'counter'"),
        ({"environment": "counter", "environment_url": "http://127.0.0.1:9"}, "Cannot reach http://127.0.0.1:9"),
        ({"environment": "counter", "placement": "venv", "environment_options": {"stepp": 1}}, "Did you mean 'step'"),
    ]:
        with pytest.raises(GymError, match=words):
            evaluate(**common, **settings)
    assert model.requests == []


def test_the_kit_finds_an_environment_that_differs_over_http():
    import asyncio

    class Tied(Environment):
        def tasks(self, split):
            return [{"input": "x"}]

        async def setup(self, task):
            self.owner = asyncio.current_task()

        async def verify(self, task, response):
            return self.owner is asyncio.current_task()

    with pytest.raises(AssertionError, match=r"served: .* inline and .* over HTTP"):
        check_contracts(Tied)
