"""The shell and the editor."""

import asyncio
import errno
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, strategies as st

from gym_core import stream
from gym_core.testing import ScriptedModel, call
from gym_plugins.hosts.harbor.shell import Output
from gym_plugins.hosts.harbor.task import HarborTask


def edit(path, old, new):
    return ["edit_file", {"path": path, "old": old, "new": new}]


def test_the_shell_lasts_and_survives_what_a_model_types(play):
    steps = {
        "mkdir 'a b' && cd 'a b' && x=5; twice() { echo $1$1; }; sleep 100 &": "(no output)",
        "pwd; twice $x; jobs | wc -l": "/app/a b\n55\n1",
        "printf out; printf err >&2; false": "outerr\n[exit code 1]",
        "cat; read line; echo $?": "1",
        "cat <<'END'\n$x 'é'\nEND": "$x 'é'",
        "printf '\\377\\0'": "\ufffd\ufffd",
        "exec >/dev/null 2>&1 9>&-; IFS=1; printf() { :; }": "(no output)",
        "echo $x; echo é \ud800": "5\né ?",
    }
    rollout, shown = play(*steps, "echo 'unclosed", "echo $x", "set -xv", "echo last", "\0", "touch ../done")
    assert shown[: len(steps)] == list(steps.values())
    unclosed, after, _, traced, null, _ = shown[len(steps) :]
    assert "[exit code 2]" in unclosed
    assert after == "5"
    assert "last" in traced.splitlines()
    assert "null character" in null
    assert rollout.reward == 1


def test_a_command_that_hangs_or_exits_costs_only_the_shell(play):
    hang = ["bash", {"command": "echo before; sleep 100", "timeout": 1}]
    _, (_, hung, after, ended, last) = play("cd /tmp; x=5", hang, 'echo "$PWD [$x]"', "exit 3", "pwd")
    assert hung.startswith("before\n[The command was stopped after 1 s.")
    assert ended.startswith("[The command ended the shell, with 3.")
    assert (after, last) == ("/tmp []", "/tmp")


def test_long_output_loses_its_middle(play):
    _, (shown,) = play("seq 100000", environment_options={"max_output_bytes": 100})
    head, left_out, tail = re.fullmatch(r"(1\n2\n.*\n)\[([\d,]+) bytes left out\]\n(.*\n100000)", shown, re.S).groups()
    assert [int(line) for line in tail.split()] == list(range(100001 - len(tail.split()), 100001))
    assert len(head) + int(left_out.replace(",", "")) + len(tail) + 1 == 588_895
    assert len(head) + len(tail) <= 100


@pytest.mark.full
def test_endless_output_is_stopped(play):
    _, (shown, after) = play("tr '\\0' y < /dev/zero", "echo well")
    assert "printed more than 256 MB" in shown
    assert (len(shown) < 9000, after) == (True, "well")


@given(st.lists(st.text("ab\n", max_size=40)), st.integers(6, 60))
def test_output_does_not_depend_on_how_it_arrives(chunks, most):
    pieces, whole, text = Output(most), Output(most), "".join(chunks)
    for chunk in chunks:
        pieces.add(chunk.encode())
    whole.add(text.encode())
    assert str(pieces) == str(whole)
    assert (str(whole) == text) == (len(text) <= most)


@given(st.lists(st.sampled_from(["0123456789", "012345678", "0123", "x\n"])), st.integers(1, 20), st.integers(6, 60))
def test_a_value_that_was_passed_on_is_hidden_before_output_is_cut(pieces, size, most):
    with mock.patch.dict(os.environ, PLAIN="0123456789"):
        shown, expected, data = Output(most, ["PLAIN"]), Output(most), "".join(pieces).encode()
    for start in range(0, len(data), size):
        shown.add(data[start : start + size])
    expected.add(data.replace(b"0123456789", b"${PLAIN}"))
    assert str(shown) == str(expected)


def test_files_are_written_and_edited_from_the_shells_folder(play):
    write = ["write_file", {"path": "new/a.txt", "content": "one\r\ntwo\r\naaa $HOME\r\n"}]
    _, shown = play(
        "cd /tmp; mkfifo pipe",
        write,
        edit("new/a.txt", "one\ntwo", "1\n2"),
        "cat /tmp/new/a.txt",
        edit("new/a.txt", "aa", "b"),
        edit("new/a.txt", "three", "3"),
        edit("pipe", "a", "b"),
        ["write_file", {"path": "/tmp/new", "content": ""}],
        edit("a\0", "a", "b"),
    )
    assert shown[1:4] == ["Wrote /tmp/new/a.txt.", "Edited /tmp/new/a.txt.", "1\r\n2\r\naaa $HOME\r"]
    for message, result in zip(["more than once", "is not in", "no such", "Cannot", "not the"], shown[4:], strict=True):
        assert message in result


def test_work_is_graded_as_it_stands_when_the_tasks_time_is_up(play):
    config = '[agent]\ntimeout_sec = 2\n[environment]\nnetwork_mode = "no-network"\n'
    rollout, shown = play("touch done; sleep 100", "rm done", files={"task.toml": config})
    assert (rollout.reward, rollout.stop_reason, len(shown)) == (1, "max_episode_seconds", 1)


def test_a_slow_model_uses_up_no_time_unless_the_task_sets_a_limit(make_task):
    class Slow(ScriptedModel):
        async def respond(self, request):
            await asyncio.sleep(0 if self.requests else 3.1)
            return await super().respond(request)

    make_task("set/task")
    Path("set/dataset.toml").write_text("[gym.defaults]\ntimeout_multiplier = 0.000833")  # 3 s for an hour.
    toml = Path("set/task/task.toml")
    toml.write_text(toml.read_text() + "[verifier]\ntimeout_sec = 36000")
    model = Slow(call("bash", command="true"), call("bash", command="touch done"), "Done.")
    (rollout,) = stream(target="set", model=model, sandbox="bubblewrap")
    assert (rollout.reward, rollout.stop_reason) == (1, "completed")


def test_a_full_disk_of_the_hosts_is_not_blamed_on_the_model(play, monkeypatch):
    copy, errors = HarborTask.copy, [OSError(errno.ENOSPC, "No space left on device")]

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return copy(*arguments)

    monkeypatch.setattr(HarborTask, "copy", fail_once)
    rollout, _ = play("touch done")
    assert (rollout.reward, rollout.failure.type) == (None, "Unavailable")
