"""Every command that reads a run gives the same message for the same fault, and leaves no result."""

import re
from pathlib import Path

import pytest

from gym_core import GymError, StoredRun
from gym_core.cli.parser import parse
from gym_core.results.health import check_run

REWARDS = {"one": [1, 0], "two": [None, 1]}
READERS = ["eval aggregate out", "eval profile out", "eval show out", "eval compare out out", "dev compare out out"]
EXPORTS = [f"eval export {name} out" for name in ("atif", "inspect", "csv", "sft", "dpo")]


def refused(command, message):
    before, call = set(Path().rglob("[!.]*")), parse(command.split())
    with pytest.raises(GymError, match=message):
        call.command.handler(call)
    assert set(Path().rglob("[!.]*")) == before, command


@pytest.mark.parametrize(("content", "message"), [("\n \n", "is empty"), ('{"reward": 1, "resp', "only a torn line")])
def test_a_file_without_one_whole_row(content, message):
    Path("out").mkdir()
    Path("out/rollouts.jsonl").write_text(content)
    for command in (*READERS, *EXPORTS, "eval health-check out", "eval reverify out"):
        refused(command, message)


@pytest.mark.parametrize(
    ("change", "fault", "commands"),
    [
        (lambda row: row.update(_gym={}), "it lacks", [*READERS, *EXPORTS]),
        (lambda row: row.pop("said"), "it lacks 'said'", [*READERS[:2], *EXPORTS]),
        (lambda row: row.update(response="yes"), "response: should be", [*READERS[:2], *EXPORTS]),
    ],
)
def test_a_row_that_has_lost_a_field_is_named(change, fault, commands, make_run, rewrite):
    rewrite(make_run("out", REWARDS) + "/rollouts.jsonl", lambda rows: (change(rows[0]), rows)[1])
    for command in commands:
        refused(command, rf"rollout 0 of task 0 is damaged \({fault}")


def test_no_export_takes_a_rollout_twice(make_run, rewrite):
    rewrite(make_run("out", REWARDS) + "/rollouts.jsonl", lambda rows: rows + rows[:1])
    for command in EXPORTS:
        refused(command, "holds rollout 0 of task 0 twice")


def test_a_row_without_its_reward_is_not_healthy(make_run, rewrite):
    rewrite(make_run("out", REWARDS) + "/rollouts.jsonl", lambda rows: [rows[0] | {"reward": None}, *rows[1:]])
    assert check_run(StoredRun("out")).issues["record_unreadable"] == 1


@pytest.mark.parametrize(
    "ending", ["failures.jsonl", "materialized_inputs.jsonl", "run.json", "aggregate_metrics.json"]
)
def test_another_file_of_the_run_leads_to_its_rollouts(ending, make_run):
    make_run("out", REWARDS)
    refused(f"eval health-check out/rollouts_{ending}", re.escape("Name out/rollouts.jsonl"))


def test_a_folder_of_runs_lists_them(make_run):
    for name in ("old", "new"):
        make_run(f"results/{name}", REWARDS)
    refused("eval profile results", "several runs: new, old")
