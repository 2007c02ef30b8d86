"""What a run adds to verifiers: the sandbox, players, failures, limits, resuming and refusals."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from gym_core import read_rollouts

pytestmark = pytest.mark.hosting

PACKAGES = Path(__file__).with_name("packages")
COPY = ("bash", {"command": "cp given/word note"})
ADD = ("add", {"first": 0, "second": 1})


def calling(call):
    """Return a script that makes this call, and repeats its result."""
    return lambda messages: messages[-1]["content"] or "Done." if messages[-1]["role"] == "tool" else call


@pytest.mark.parametrize("sandbox", [True, False])
def test_the_models_commands_reach_the_machine_only_without_the_sandbox(sandbox, run, chat, serve, monkeypatch):
    monkeypatch.setenv("HOME", str(home := Path.cwd() / "home"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-0123456789abcdefghij")
    home.mkdir()
    (diary := home / "diary").write_text("diary-text")
    local = serve(None, models=["local-service"])
    command = (
        f"cat {diary}; grep -o NotesTaskset {PACKAGES}/shell_notes.py; env | grep -c sk-secret | sed s/^/keys=/; "
        f"python3 -c 'import urllib.request as u; print(u.urlopen(\"{local.url}/models\").read())' 2>&1 | tail -1"
    )
    (rollout,) = run("shell-notes", chat(calling(("bash", {"command": command}))), "--limit", 1, sandbox=sandbox)
    assert [one in rollout.response.text for one in ("diary-text", "NotesTaskset", "local-service")] == [
        not sandbox
    ] * 3
    assert "keys=0" in rollout.response.text


def test_a_task_with_an_image_goes_to_the_container_engine(run, chat, write, monkeypatch):
    script = f'#!/bin/sh\necho "$@" >> {Path.cwd()}/calls\n[ "$1" != run ]\n'
    write({"bin/docker": script})
    Path("bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    options = {"container": "docker", "args": {"taskset": {"image": "notes-image"}}}
    run("shell-notes", chat(calling(COPY)), "--limit", 1, status=1, **options)
    assert any(one.startswith("run ") and "notes-image" in one for one in Path("calls").read_text().splitlines())


def test_a_tool_server_gets_a_secret_that_is_named(run, chat, monkeypatch):
    monkeypatch.setenv("LOCKER_TOKEN", "token-0123456789abcdefghij")
    policy, judge = chat(calling(("locker_open", {"number": 0}))), chat(lambda messages: "yes")
    (rollout,) = run("locker", policy, "--limit", 1, "--judge-url", judge.url, variables=["LOCKER_TOKEN"])
    assert (rollout.response.text, rollout.reward, len(judge.requests)) == ("Locker 0 holds token.", 1.25, 1)


def test_a_package_gets_neither_the_users_key_nor_their_login(run, chat, monkeypatch, write):
    write({"home/.prime/config.json": '{"api_key": "secret"}'})
    monkeypatch.setenv("HOME", str(Path.cwd() / "home"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-0123456789abcdefghij")
    (rollout,) = run("old-sums", chat(lambda messages: "1"), "--limit", 1, args={"grader": "finds_key"})
    assert rollout.verdict.components["finds_key"] == 0
    assert (rollout.reward, rollout.verdict.details.get("reward_error")) == (1, None)


def test_each_run_of_a_seat_is_a_player_and_an_untrained_seat_is_a_role(run, chat):
    policy, seller = chat(lambda messages: "1" * (1 + ("bidder 1" in messages[0]["content"]))), chat(lambda _: "Lamp.")
    (rollout,) = run("auction", policy, f"+models.seller.model_url={seller.url}", runs={"bidder": 3})
    assert {name: one.reward for name, one in rollout.verdict.players.items()} == {
        "bidder_1": 1,
        "bidder_2": 2,
        "bidder_3": 1.5,
    }
    assert (rollout.reward, len(seller.requests), rollout.of_player("bidder_3").steps) == (1.5, 1, 0)
    second = rollout.of_player("bidder_2")
    assert [one["content"] for one in second.request.input] == ["You are bidder 1. For sale: Lamp."]
    assert (second.steps, second.response.text) == (2, "11")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("shell-notes", {"args": {"taskset": {"task": {"fault": "raise"}}}}, "KeyError: 'no grader'"),
        (
            "shell-notes",
            {"args": {"taskset": {"task": {"fault": "stall"}}, "agent": {"timeout": {"scoring": 0.1}}}},
            "scoring_timeout",
        ),
        ("old-sums", {"args": {"grader": "parses"}}, "parses raised ValueError"),
    ],
)
def test_what_verifiers_scores_0_for_a_fault_is_a_failure(name, options, cause, run, chat):
    run(name, chat(lambda messages: "Done."), "--limit", 1, status=None, **options)
    (rollout,) = read_rollouts("run_failures.jsonl")
    assert (rollout.reward, rollout.response.text) == (None, "Done.")
    assert cause in rollout.failure.message


def test_a_models_mistakes_are_scored_as_verifiers_scores_them(run, chat):
    replies = {"0 + 1?": "", "1 + 1?": "two", "2 + 1?": "3"}
    server = chat(lambda messages: replies[messages[1]["content"]])
    rollouts = run("old-sums", server, args={"grader": "parses"}, reward_errors="zero")
    assert [one.reward for one in rollouts] == [0, 0, 1.75]


@pytest.mark.parametrize(("name", "call", "reward"), [("shell-notes", COPY, 2), ("old-sums", ADD, 0.25)])
def test_an_episode_at_a_limit_is_graded_as_it_stands(name, call, reward, run, chat):
    (rollout,) = run(name, chat(lambda messages: call), "--limit", 1, "--max-steps", 2, "--split", "train")
    assert (rollout.reward, rollout.stop_reason, rollout.steps) == (reward, "max_steps", 2)
    assert rollout.task["answer"] in ("train-0", "11")


def test_a_command_that_never_ends_is_scored(run, chat):
    limits = ("+tool_timeout_seconds=20", "+grader_timeout_seconds=20")
    (rollout,) = run("shell-notes", chat(calling(("bash", {"command": "sleep 600"}))), "--limit", 1, *limits)
    assert (rollout.reward, rollout.stop_reason) == (0, "max_tool_seconds")


def test_a_killed_worker_is_replaced_and_a_resume_samples_nothing_again(run, chat, gym, venv_for):
    killed, search = [], ("--search-dir", venv_for("shell-notes"))

    def script(messages):
        if messages[-1]["role"] == "tool" and not killed:
            killed.append(max(descendants(os.getpid()), key=lambda one: ("framework_main" in one[1], one[2]))[0])
            os.kill(killed[0], signal.SIGKILL)
        return calling(COPY)(messages)

    server, flags = chat(script), ("--limit", 2, "--concurrency", 1)
    run("shell-notes", server, *flags, status=None)
    rollouts = run("shell-notes", server, *flags, "--resume")
    assert killed
    assert [(one.reward, one.restarts) for one in rollouts] == [(2, 0), (2, 0)]
    assert [len(one["messages"]) for one in server.requests].count(2) == 2
    gym("eval", "reverify", "--rollouts", "run.jsonl", "--output", "again.jsonl", "--trust-run", *search)
    assert [one.reward for one in read_rollouts("again.jsonl")] == [2, 2]


def descendants(parent, depth=0):
    """Yield the id, the command line and the depth of each process below this one."""
    for line in subprocess.run(
        ["ps", "-ww", "-o", "pid=,args=", "--ppid", str(parent)], capture_output=True
    ).stdout.splitlines():
        pid, _, command = line.decode().strip().partition(" ")
        yield int(pid), command, depth
        yield from descendants(int(pid), depth + 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("shell-note", {}, "Did you mean verifiers/shell-notes?"),
        ("shell-notes", {"args": {"taskset": {"spilt": "test"}}}, "args.taskset.spilt: Extra inputs"),
        ("shell-notes", {"args": {"taskset": {"image": "debian"}}}, "needs the image debian. Choose a container"),
        ("shell-notes", {"args": {"taskset": {"task": {"fault": "host"}}}}, "starts a program outside any sandbox"),
        ("locker", {}, "--judge-url"),
        ("old-sums", {"args": {"hosted": True}}, "hosted sandboxes, which are never used"),
        ("old-sums", {"args": {"grader": "evaluates"}}, "evaluates code outside any sandbox, in old_sums"),
    ],
)
def test_a_run_that_cannot_be_right_or_safe_is_refused(name, options, message, run, chat):
    error = run(name, chat(lambda messages: "1"), "--limit", 1, status=None, **options)
    assert message in error.partition("Error: ")[2]


def test_a_seat_that_runs_more_often_than_it_has_players_is_refused(run, chat):
    server = chat(lambda messages: "1")
    error = run("auction", server, f"+models.seller.model_url={server.url}", runs={"bidder": 1}, status=1)
    assert "+environment_options.runs.bidder=N" in error


def test_a_package_for_the_other_api_is_told_which_version_it_needs(run, chat, venv_for):
    error = run("old-sums", chat(lambda messages: "1"), venv=venv_for("shell-notes"), status=1)
    assert "needs a venv with verifiers==0.3.1" in error
