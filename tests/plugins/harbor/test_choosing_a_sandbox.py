"""Which sandbox a run gets by default, and which tasks it scores where the host's programs stand in for an image."""

import asyncio
import json
import os
import shlex
import shutil
import socket
from pathlib import Path

import pytest

from gym_core import GymError, evaluate, evaluate_async, read_rollouts
from gym_core.testing import ScriptedModel
from gym_plugins.hosts.harbor.environment import Harbor
from gym_plugins.hosts.harbor.scaffold import init

# The image of the container tests has a /home/user, and a machine under bubblewrap has none.
NEEDS_ITS_IMAGE = {"solution/solve.sh": "#!/bin/sh\ntest -d /home/user && touch done\n"}


@pytest.fixture
def solved(monkeypatch):
    """The tasks whose reference solution has been run."""
    names, solve = [], Harbor.solve

    async def recording(self):
        names.append(self._trial.task.name)
        await solve(self)

    monkeypatch.setattr(Harbor, "solve", recording)
    return names


@pytest.fixture
def default_podman(podman, monkeypatch):
    """Makes the tests' Podman the one that a run finds with no options."""
    Path("bin").mkdir()
    line = shlex.join([shutil.which("podman"), *podman.options["engine_arguments"]])
    limits = shlex.join(podman.options["run_arguments"])
    script = f'case $1 in run|build) verb=$1; shift; exec {line} $verb {limits} "$@";; esac; exec {line} "$@"'
    Path("bin/podman").write_text(f"#!/bin/sh\n{script}\n")
    Path("bin/podman").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    return podman


def sandbox_of(summary):
    return json.loads(Path(summary.output).with_name("rollouts_run.json").read_text())["fingerprint"]["sandbox"]


def names(summary):
    return sorted(one.task.task_name for one in read_rollouts(summary.output))


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (NEEDS_ITS_IMAGE, "its reference solution scored 0"),
        ({"tests/test.sh": "true"}, r"its reference solution failed \(the tests wrote neither"),
        ({"solution/solve.sh": None}, "it has no reference solution"),
    ],
)
def test_a_task_that_is_not_shown_to_be_passable_is_never_scored(make_task, files, reason):
    make_task("set/bad", files), make_task("set/good")
    model = ScriptedModel("Done.")
    message = f"(?s)1 of 2 tasks cannot be run:.*bad: .*{reason}.*Podman.*--sandbox bubblewrap.*--skip-unloadable"
    with pytest.raises(GymError, match=message):
        evaluate(target="set", model=model)
    assert (model.requests, Path("results").exists()) == ([], False)
    assert names(evaluate(target="set", model=model, skip_unloadable=True, limit=1)) == ["good"]


def test_a_chosen_sandbox_scores_every_task_and_a_resume_keeps_them(make_task, solved):
    make_task("task", NEEDS_ITS_IMAGE)
    assert evaluate(target="task", agent="noop", sandbox="bubblewrap").mean_reward == 0
    assert (evaluate(target="task", agent="noop", resume=True).scored, solved) == (1, [])


def test_rows_that_are_run_without_their_target_need_a_chosen_sandbox(make_task):
    summary = evaluate(target=make_task("set/task"), agent="oracle", sandbox="bubblewrap")
    run = {"environment": "harbor", "environment_options": {"folder": "set"}, "agent": "oracle"}
    run["input"] = Path(summary.output).with_name("tasks.jsonl")
    with pytest.raises(GymError, match="accept that with --sandbox bubblewrap"):
        evaluate(**run)
    assert evaluate(**run, sandbox="bubblewrap").mean_reward == 1


def test_a_stored_run_cannot_turn_the_sandbox_off(make_task):
    summary = evaluate(target=make_task("task"), agent="noop", sandbox="bubblewrap")
    record = Path(summary.output).with_name("rollouts_run.json")
    record.write_text(record.read_text().replace('"bubblewrap"', '"local"'))
    with pytest.raises(GymError, match='sandbox was "local" and is now "bubblewrap"'):
        evaluate(target="task", agent="noop", resume=True)


def test_a_reference_solution_is_run_once(make_task, solved):
    make_task("set/bad", NEEDS_ITS_IMAGE), make_task("set/good"), make_task("set/later")
    run = {"target": "set", "agent": "noop", "skip_unloadable": True, "num_repeats": 2, "limit": 1}
    assert (asyncio.run(evaluate_async(**run)).scored, solved) == (2, ["bad", "good"])
    assert (evaluate(**run, resume=True).scored, solved[2:]) == (2, [])
    assert (evaluate(**run).scored, solved[2:]) == (2, ["bad"])
    Path("set/good/environment/new").touch()
    assert (evaluate(**run, only_tasks=["good"]).scored, solved[3:]) == (2, ["good"])


def test_three_rows_stand_for_a_parameterized_dataset_unless_they_disagree(solved):
    init("set", parameterized=True)
    Path("set/tasks.jsonl").write_text("".join(f'{{"id": {one}, "name": "n{one}"}}\n' for one in range(5)))
    assert (evaluate(target="set", agent="noop").scored, sorted(solved)) == (5, ["0", "2", "4"])
    solution = Path("set/solution/solve.sh")
    solution.write_text(solution.read_text().replace("\n", "\ngrep -q 'n[01]' /solution/parameters.json && exit\n", 1))
    assert names(evaluate(target="set", agent="noop", skip_unloadable=True)) == ["2", "3", "4"]


@pytest.mark.full
def test_an_engine_that_works_is_preferred_except_by_a_resume(make_task, default_podman, solved):
    make_task("task", NEEDS_ITS_IMAGE)
    summary = evaluate(target="task", agent="oracle")
    assert (sandbox_of(summary), summary.mean_reward, solved) == ("podman", 1, ["task"])
    evaluate(target="task", agent="noop", sandbox="bubblewrap")
    assert sandbox_of(evaluate(target="task", agent="noop", resume=True)) == "bubblewrap"


@pytest.mark.full
@pytest.mark.parametrize("is_silent", [False, True])
def test_an_engine_with_no_registry_is_passed_over(make_task, default_podman, write, monkeypatch, is_silent):
    with socket.socket() as registry:
        registry.bind(("127.0.0.1", 0))
        if is_silent:
            registry.listen()
        location = f"127.0.0.1:{registry.getsockname()[1]}"
        write({"registries.conf": f'[[registry]]\nprefix = "docker.io"\nlocation = "{location}"\ninsecure = true'})
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(Path("registries.conf").resolve()))
        make_task("set/good", {"environment/Dockerfile": "FROM docker.io/library/python:3.7"})
        make_task("set/bad", {"environment/Dockerfile": "FROM docker.io/library/python:3.7", **NEEDS_ITS_IMAGE})
        cause = "had no answer from the registry" if is_silent else "connection refused"
        with pytest.raises(GymError, match=f"(?s)1 of 2 tasks.*bad: Under bubblewrap.*Not in podman: .*{cause}"):
            evaluate(target="set", agent="oracle")
