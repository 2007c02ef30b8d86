"""What an author is shown when their environment raises."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

BUGGY = '''
    import time
    from gym_core import Environment, tool
    from parsing import parse

    class Buggy(Environment):
        def tasks(self, split):
            return [{"input": f"Task {number}.", "number": number} for number in range(3)]

        @tool
        def look(self) -> str:
            """Look."""
            city = "Olso"
            return {}[city]

        def reply(self, response):
            if response.text == "reply":
                raise RuntimeError("no user")

        def verify(self, task, response):
            time.sleep(0.3 if response.text == "slow" else 0)
            return task.answr if response.text == "typo" else parse(response.text)
'''
PARSING = """
    import json

    def parse(text):
        return 1 if text == "slow" else json.loads(text)
"""


@pytest.fixture(autouse=True)
def buggy(write):
    write({"buggy.py": BUGGY, "parsing.py": PARSING, "gym.yaml": "environments: {buggy: {target: 'buggy:Buggy'}}"})


RUN = ("eval", "run", "--environment", "buggy")


@pytest.mark.parametrize(
    ("text", "place"), [("typo", "buggy.py:21"), ("no json", "parsing.py:4"), ("reply", "buggy.py:17")]
)
def test_the_summary_names_the_authors_file_and_line(gym, saying, text, place):
    assert f"    at {Path(place).absolute()}\n" in gym(*RUN, *saying(text), status=1).stdout


@pytest.mark.parametrize(
    "flags", [[], ["--workers", 2], ["--placement", "process"]], ids=["inline", "workers", "process"]
)
def test_verbose_shows_the_traceback_once_without_our_frames(gym, saying, flags):
    done = gym(*RUN, *saying("typo"), *flags, "-v", status=1)
    assert "buggy.py:21\n" in done.stdout
    assert re.findall(r'File ".*/(\w+\.py)", line', done.stderr) == ["buggy.py"]


def test_verbose_shows_the_traceback_of_a_tool(gym, serve):
    def answer(body):
        calls = [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]
        message = {"tool_calls": calls} if len(body["messages"]) == 1 else {"content": "1"}
        return {"choices": [{"message": message, "finish_reason": "stop"}]}

    command = [*RUN, "--limit", 1, "--model-url", serve(answer).url]
    assert "return {}[city]" in gym(*command, "-v").stderr
    assert "'Olso!'" in gym(*command, "--pdb", input="p city + '!'\nc\n").stderr


def test_pdb_stops_where_the_exception_was_raised_and_goes_on(gym_process, saying):
    done = gym_process(*RUN, *saying("typo"), "--pdb", input="p task.number + 100\nc\n" * 3, status=1)
    assert re.findall(r"\(Pdb\) (1\d\d)", done.stderr) == ["100", "101", "102"]
    assert done.stderr.count("buggy.py(21)verify()") == 3
    assert "3 failed" in done.stdout


def test_quitting_the_debugger_stops_the_run_and_keeps_the_transcript(gym, serve):
    server = serve(lambda body: {"choices": [{"message": {"content": "typo"}, "finish_reason": "stop"}]})
    command = [*RUN, "--model-url", server.url]
    assert "stopped from the debugger" in gym(*command, "--pdb", input="q\n", status=1).stderr
    gym(*command, "--resume", status=1)
    assert len(server.requests) == 3


def test_pdb_has_no_deadlines_and_plays_in_this_process(gym, saying):
    assert "1 scored" in gym(*RUN, *saying("slow"), "--limit", 1, "--pdb", "+grader_timeout_seconds=0.05").stdout
    for flags in (["--workers", 2], ["--placement", "process"]):
        assert "--pdb" in gym(*RUN, *saying("slow"), "--pdb", *flags, status=2).stderr


def test_a_failing_test_that_used_play_shows_the_traceback(write):
    write({"test_it.py": "def test_it(play):\n    assert play('buggy', 'no json').reward == 1\n"})
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py"]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    assert "assert None == 1" in shown
    assert re.search(r'parsing.py", line 4, in parse\n.*json.loads\(text\)', shown)
