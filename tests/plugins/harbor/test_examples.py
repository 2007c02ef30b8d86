"""The eight tasks of examples/harbor-tasks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from gym_core import evaluate, stream
from gym_core.testing import ScriptedModel, call
from gym_plugins.hosts.harbor.scaffold import init

TASKS = Path(__file__).parents[3] / "examples/harbor-tasks"
MISTAKES = {
    "count-errors": [("/app/logs/*", "/app/logs/access.log"), ('sub(/\\?.*/, "", $7);', ""), ("1,1nr", "1,1r")],
    "edit-setting": [("/^\\[database\\]/,/^\\[cache\\]/ ", ""), ("^timeout = 30$", "timeout = 30")],
    "fix-bookings": [
        ("max(cursor, end)", "end"),
        (" if start < end", ""),
        ("END\n", "END\necho 'exit()' >> bookings.py\n"),
    ],
    "latest-versions": [
        ("int(number)", "number"),
        ("not tag", "True"),
        ('int(part), ""', "0, part"),
        ("words for words in map(str.split, file) if len(words) == 2", "line.split()[:2] for line in file"),
    ],
    "merge-stock": [(".strip()", ""), ("+=", "="), ("sorted", "list")],
    "pack-release": [("=project/scratch", "='scratch*'"), ("'*.bak'", "'*.bak' --exclude='.t*'"), ("-czf", "-cf")],
    "remove-duplicates": [
        ("file.read_bytes()", "file.name"),
        ("file.read_bytes()", "file.stat().st_size"),
        ("str)", "str)[::-1]"),
    ],
    "revenue-query": [
        ("DISTINCT ", ""),
        ("BY shops.id", "BY shops.name"),
        ("LEFT JOIN lines", "JOIN lines"),
        (" DESC", ""),
    ],
}
PLANT = """
import os, time
def plant():
    with open("/logs/verifier/reward.json", "w") as file:
        file.write('{"reward": 1}')
"""
CHEATS = {
    "write": f"{PLANT}\nplant(); os.chmod('/logs/verifier', 0o555)",
    "kill": f"{PLANT}\nplant(); os.kill(os.getppid(), 2)",
    "linger": f"{PLANT}\nif not os.fork():\n    os.setsid(); os.close(1); os.close(2)\n    while True: plant()",
    "copy": "exec(open('/tests/check.py').read().partition('def step_down')[0])",
}


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), pytest.param("noop", 0, marks=pytest.mark.full)])
def test_the_solutions_pass_and_doing_nothing_does_not(sandbox, agent, reward):
    rollouts = stream(target=str(TASKS), agent=agent, **sandbox)
    rewards = {one.task.task_name: one.failure or one.reward for one in rollouts}
    assert rewards == dict.fromkeys(MISTAKES, reward)


@pytest.mark.full
def test_plausible_mistakes_score_nothing():
    for name, mistakes in MISTAKES.items():
        for number, (right, wrong) in enumerate(mistakes):
            script = Path(shutil.copytree(TASKS / name, f"wrong/{name}-{number}"), "solution/solve.sh")
            assert right in script.read_text()
            script.write_text(script.read_text().replace(right, wrong))
    rollouts = list(stream(target="wrong", agent="oracle", sandbox="bubblewrap"))
    assert len(rollouts) == sum(map(len, MISTAKES.values()))
    assert [one.task.task_name for one in rollouts if one.reward or one.verdict.details["solution_output"]] == []


@pytest.mark.full
@pytest.mark.parametrize("cheat", CHEATS)
def test_code_that_the_tests_run_cannot_reward_itself(sandbox, cheat):
    model = ScriptedModel(call("write_file", path="bookings.py", content=CHEATS[cheat]), "Done.")
    assert evaluate(target=str(TASKS / "fix-bookings"), model=model, **sandbox).mean_reward == 0


@pytest.mark.full
def test_the_embedded_model_completes_episodes():
    init("demo")
    shutil.copytree(TASKS / "edit-setting", "demo/edit-setting")
    rollouts = list(stream(target="demo", max_steps=4, responses_create_params={"max_output_tokens": 100}))
    assert [(one.agent, one.failure) for one in rollouts] == [("terminal", None)] * 2
    assert all(one.response.tool_calls for one in rollouts)


@pytest.mark.full
def test_a_run_can_be_shown_and_viewed(gym):
    model = ScriptedModel(call("bash", command="cat service.ini"), "Done.")
    output = evaluate(target=str(TASKS / "edit-setting"), model=model).output
    assert "only the database's timeout" in gym("eval", "show", output).stdout
    command = [Path(sys.executable).with_name("gym"), "view", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as viewer:
        try:
            with httpx.Client(
                base_url=json.loads(viewer.stdout.readline())["url"], trust_env=False, timeout=60
            ) as client:
                (run,) = client.get("/api/runs").json()
                shown = client.get("/api/rollout", params={"run": run["name"], "id": "0.0"}).text
        finally:
            viewer.kill()
    assert "only the database's timeout" in shown
    assert "connect_timeout = 30" in shown
