import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from gym_core import evaluate, read_rollouts

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUN = ["eval", "run", "--environment", "calculator", "--model", SMALL]


def test_the_default_model_calls_a_tool_and_uses_its_result():
    task = {"input": "What is 1266871 / 4817? Use the calculator.", "answer": 263}
    evaluate(environment="calculator", input=[task], output="rollouts.jsonl")
    [rollout] = read_rollouts("rollouts.jsonl")
    [call] = rollout.response.tool_calls
    assert (call.name, call.parse()) == ("calculate", {"expression": "1266871 / 4817"})
    assert (rollout.reward, rollout.steps) == (1, 2)


def test_a_cached_model_runs_when_the_hub_is_down(small, gym, serve):
    hub = serve(None)
    hub.stop()
    environment = os.environ | {"HF_ENDPOINT": hub.url}
    done = gym(*RUN, "--limit", 1, "--max-output-tokens", 1, "--output", "out.jsonl", env=environment)
    assert json.loads(Path("out.jsonl").read_bytes())["response"]["usage"]["output_tokens"] == 1
    assert "Retrying" not in done.stderr


def test_ctrl_c_exits_cleanly():
    command = [Path(sys.executable).with_name("gym"), *RUN, "--output", "out.jsonl"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(
            "no place for tools" in line for line in process.stderr
        )  # Logged as the first batch is put together.
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130, rest
    assert "--resume" in rest
    assert "Traceback" not in rest
