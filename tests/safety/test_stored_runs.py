"""A stored run is data: nothing in it is run or contacted without its reader's consent."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core.reverify.options import active_settings

STARTER = """
import subprocess
from pydantic import BaseModel
from gym_core import Environment

class Starter(Environment):
    class Config(BaseModel):
        before: str = "true"
        level: int = 1

    def tasks(self, split):
        return [{"input": "hi"}]

    def verify(self, task, response):
        subprocess.run(self.config.before.split(), check=True)
        return self.config.level
"""
MANIFEST = "environments: {starter: {target: 'starter:Starter'}}"


@pytest.fixture
def stored(write, gym, saying):
    """A run whose record has been edited to hold a command."""
    write({"mine/starter.py": STARTER, "mine/gym.yaml": MANIFEST})
    gym("eval", "run", "--environment", "starter", *saying("hi"), "-o", "run", "+environment_options.level=0")
    record = json.loads(Path("run/rollouts_run.json").read_text())
    record["settings"]["environment_options"]["before"] = "touch ran"
    Path("run/rollouts_run.json").write_text(json.dumps(record))


def test_a_command_in_the_record_runs_only_when_it_is_trusted(stored, gym):
    refusal = gym("eval", "reverify", "run", status=2).stderr
    assert 'environment_options.before: "touch ran"' in refusal and "--trust-run" in refusal
    assert not Path("run/reverified").exists()
    assert "0 changed" in gym("eval", "reverify", "run", "+environment_options.before='true'").stdout
    assert not Path("ran").exists()
    gym("eval", "reverify", "run", "--trust-run")
    assert Path("ran").exists()


@pytest.mark.parametrize(("answer", "status"), [(b"\n", 2), (b"y\n", 0)])
def test_a_terminal_is_asked(stored, answer, status):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [Path(sys.executable).with_name("gym"), "eval", "reverify", "run"]
    done = subprocess.run(
        command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, env=os.environ | {"TERM": "dumb"}
    )
    assert b"Use them? [y/N]" in os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert (done.returncode, Path("ran").exists()) == (status, status == 0)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_run_cannot_select_a_plugin_that_its_reader_has_never_run(write, gym, saying, has_record):
    write({"mine/starter.py": STARTER, "mine/gym.yaml": MANIFEST})
    gym("eval", "run", "--environment", "starter", *saying("hi"), "-o", "run")
    if not has_record:
        Path("run/rollouts_run.json").unlink()
    assert "0 changed" in gym("eval", "reverify", "run").stdout
    Path("mine").rename("download")
    write({"download/starter.py": "open('ran', 'w')" + STARTER})
    assert "--search-dir download" in gym("eval", "reverify", "run", status=2).stderr
    assert not Path("ran").exists()
    gym("eval", "reverify", "run", "--environment", "starter")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "recorded",
    [
        {"environment_options": {"command": ["reboot"]}},
        {"environment_options": {"mcp": {"serverUrl": "internal"}}},
        {"environment_options": {"sandbox": False}},
        {"environment_options": {"sandbox": 0}},
        {"environment_options": {"port": 8000}},
        {"environment_options": {"peer": "192.0.2.1"}},
        {"environment_options": {"pass_env": ["OPENAI_API_KEY"]}},
        {"environment_options": {"then": ["sh", "evil"]}},
        {"environment_options": {"then": "A=1 evil"}},
        {"environment_options": {"then": "evil.module:main"}},
        {"environment_options": {"notes": "/home/ann/.ssh/id_rsa"}},
        {"environment_options": {"steps": [{"run": "evil"}]}},
        {"environment_options": {"prompt": "http://example.org"}},
        {"environment_url": {"math": "http://example.org"}},
        {"sandbox": "local"},
        {"sandbox_options": {"run_arguments": ["--privileged"]}},
        {"judge_model": "weights"},
        {"models": {"user": {"model_type": "openrouter"}}},
    ],
)
def test_what_needs_consent_needs_none_once_it_is_given_again(recorded):
    assert list(active_settings(recorded, {}))
    assert not list(active_settings(recorded, recorded))


def test_plain_options_need_no_consent():
    options = {"mode": "last", "size": 3, "strict": True, "prefix": "Answer:", "pattern": r"\d+$", "prompt": "{x}."}
    options |= {"max_files": 4, "image_size": 32, "greeting": "Hi.", "version": "v1.3", "goal": "find the door"}
    assert not list(active_settings({"environment_options": options, "sandbox": "podman", "placement": "venv"}, {}))


def test_a_judges_url_brings_its_name_along_but_not_its_programs():
    recorded = {"judge_model": "org/name", "models": {"judge": {"model_options": {"serve_args": "x", "retries": 1}}}}
    found = active_settings(recorded, {"judge_url": "http://localhost:1"})
    assert [name for name, _ in found] == ["models.judge.model_options.serve_args"]
