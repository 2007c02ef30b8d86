"""A long episode whose process is killed carries on from its last finished turn."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core import read_rollouts

GYM = str(Path(sys.executable).with_name("gym"))
TURNS = 20
LEDGER = """
    import os, time
    from pathlib import Path
    from gym_core import Environment, Verdict, tool

    def stop_if_due(total):
        if (mark := Path(f"stop-at-{total}")).exists():
            number = int(mark.read_text())
            mark.unlink()
            os.kill(os.getpid(), number)
            time.sleep(60)

    class Ledger(Environment):
        total = 0

        @tool
        def add(self, amount: int) -> int:
            "Add to the total, and return it."
            self.total += amount
            self.add_reward(0.01)
            stop_if_due(self.total)
            return self.total

        def verify(self, task, response):
            stop_if_due("end")
            return Verdict(response.text == str(self.total), details={"total": self.total})
"""


class Adder:
    """A model server that adds 1, 2, 3 and so on, and then says the last total. It gives token ids."""

    def __init__(self):
        self.answered, self.stop_at, self.stop = [], None, None

    def __call__(self, body):
        turn = 1 + sum(message["role"] == "assistant" for message in body["messages"])
        ids = list(range(1, 10 * turn + 1))
        if "logprobs" not in body:  # The request is for /tokenize.
            return {"tokens": ids[:-3]}
        if turn == self.stop_at:
            self.stop_at = None
            self.stop()
            return None
        call = {"id": f"c{turn}", "function": {"name": "add", "arguments": json.dumps({"amount": turn})}}
        message = {"tool_calls": [call]} if turn < TURNS else {"content": body["messages"][-1]["content"]}
        logprobs = {"content": [{"logprob": -1 / turn}] * 3}
        self.answered.append(turn)
        return {
            "choices": [{"message": message, "finish_reason": "stop", "token_ids": ids[-3:], "logprobs": logprobs}],
            "prompt_token_ids": ids[:-3],
            "usage": {"prompt_tokens": len(ids) - 3, "completion_tokens": 3},
        }


def comparable(folder):
    [rollout] = read_rollouts(folder)
    items = [{name: value for name, value in item.items() if name != "id"} for item in rollout.response.output]
    calls = [(call.input_tokens, call.output_tokens, call.ended) for call in rollout.calls]
    return rollout.request, items, rollout.response.usage, rollout.verdict, calls, rollout.steps, rollout.restarts


@pytest.mark.parametrize(
    ("number", "during", "turns"),
    [
        (signal.SIGKILL, "tool", (1, 11, 20)),
        (signal.SIGTERM, "model", (2, 20)),
        *(
            pytest.param(number, during, range(1, TURNS + 1), marks=pytest.mark.full)
            for number in (signal.SIGKILL, signal.SIGTERM)
            for during in ("tool", "model")
        ),
    ],
)
def test_a_run_that_is_killed_at_any_turn_ends_with_the_same_rollout(gym, serve, write, number, during, turns):
    write({"p/gym.yaml": "environments: {ledger: {target: 'ledger:Ledger'}}", "p/ledger.py": LEDGER})
    write({"tasks.jsonl": '{"input": "Add up."}'})
    url = serve(model := Adder()).url
    words = ["eval", "run", "--search-dir=p", "--environment=ledger", "--input=tasks.jsonl", f"--model-url={url}"]
    words += ["--model-type=vllm_model_for_training", "--resume"]
    gym(*words, "--output=undisturbed")
    assert comparable("undisturbed")[3].details == {"total": 190}
    model.answered.clear()
    for turn in turns:
        if during == "tool":  # After the last turn, that is the grader.
            Path(f"stop-at-{turn * (turn + 1) // 2 if turn < TURNS else 'end'}").write_text(str(int(number)))
        with subprocess.Popen([GYM, *words, "--output=killed"], stderr=subprocess.PIPE, text=True) as run:
            if during == "model":
                model.stop_at, model.stop = turn, lambda run=run: (run.send_signal(number), run.wait())
            said = run.communicate()[1]
        assert run.returncode in (-number, 128 + number), said
        assert model.answered == list(range(1, turn + (during == "tool")))
    summary = json.loads(gym(*words, "--output=killed", "--json").stdout)
    assert comparable("killed") == comparable("undisturbed")
    assert model.answered == list(range(1, TURNS + 1)) and summary["usage"]["policy"]["output_tokens"] == 3 * TURNS
    assert not Path("killed/rollouts_open_turns.log").exists()
