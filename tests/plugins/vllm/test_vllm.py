"""The life of the server, with a stand-in for the `vllm` program."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

import gym_core

TASK = {"input": "2+3?", "answer": "5"}
NEMO = """
policy_model:
  responses_api_models:
    local_vllm_model:
      entrypoint: app.py
      model: org/name
      return_token_id_information: false
      uses_reasoning_parser: true
      is_responses_native: true
      extra_body: {max_output_tokens: null, reasoning: {effort: high}}
      hf_home: /models
      vllm_serve_env_vars: {VLLM_RAY_DP_PACK_STRATEGY: strict, VLLM_USE_V1: 1, VLLM_NO_USAGE_STATS: 0}
      vllm_serve_kwargs: {tensor_parallel_size: 8, served_model_name: [other], speculative_config: {num_tokens: 3}}
"""


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    path = tmp_path / "its venv/bin/vllm"
    path.parent.mkdir(parents=True)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("stand_in.py")}" "$@"\n')
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    return path


def run(**settings):
    return gym_core.evaluate(environment="exact_match", input=[TASK], **settings)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stopped():
    """How the server was started, once it and its worker have ended."""
    started = json.loads(Path("started.json").read_text())
    states = ["ps", "-o", "stat=", "-p", ",".join(map(str, started["pids"]))]
    eventually(
        lambda: all(
            one.startswith("Z") for one in subprocess.run(states, capture_output=True, text=True).stdout.split()
        )
    )
    return started


def test_log_probabilities_are_those_that_the_tokens_were_sampled_with():
    run(model_type="vllm", model="org/name", model_options={"return_token_id_information": True})
    assert yaml.safe_load(stopped()["options"]) == {"logprobs-mode": "processed_logprobs"}


def test_a_missing_tool_parser_stops_the_run_with_the_option_that_adds_it():
    with pytest.raises(gym_core.RunStopped, match=r"vllm_serve_kwargs=\{enable_auto_tool_choice:true"):
        run(model_type="vllm", model="no-parser")


def test_it_is_started_in_private_and_stopped():
    summary = run(model_type="vllm", model="org/name")
    started = stopped()
    variables = started["variables"]
    assert [one.reward for one in gym_core.read_rollouts(summary.output)] == [1]
    assert (started["command"], started["model"], started["mode"]) == ("serve", "org/name", 0o700)
    assert (variables["VLLM_NO_USAGE_STATS"], variables["DO_NOT_TRACK"]) == ("1", "1")
    assert not Path(started["uds"]).parent.exists()
    assert all(variables["VLLM_API_KEY"] not in one.read_text() for one in summary.output.parent.glob("*.json*"))
    assert run(model_type="vllm", model="org/name", resume=True).scored == 1  # The new socket and key change nothing.


def test_nemo_gyms_config_translates(write):
    write({"model.yaml": NEMO})
    assert run(config="model.yaml").scored == 1
    started, request = stopped(), json.loads(Path("request.json").read_text())
    assert yaml.safe_load(started["options"]) == {"tensor-parallel-size": 8, "speculative-config": {"num_tokens": 3}}
    assert (
        started["variables"].items() >= {"HF_HOME": "/models", "VLLM_USE_V1": "1", "VLLM_NO_USAGE_STATS": "1"}.items()
    )
    assert (request["model"], request["reasoning_effort"]) == ("org/name", "high")


@pytest.mark.parametrize(
    "model, seconds, words",
    [
        ("too-big", 0, r"(?s)ended with status 1.*CUDA out of memory. Key: \*\*\*\*"),
        ("slow", 3, "not ready within 3 s"),
        ("dies", 0, "(?s)ended with status 3.*EngineDeadError"),
    ],
)
def test_a_server_that_fails_stops_the_run_with_its_last_words(model, seconds, words):
    with pytest.raises(gym_core.GymError, match=words):
        run(model_type="vllm", model=model, model_options={"readiness_timeout_seconds": seconds})
    stopped()


@pytest.mark.parametrize(
    "model, sign, number",
    [
        pytest.param("slow", "started.json", signal.SIGINT, marks=pytest.mark.full),
        pytest.param("hangs", "request.json", signal.SIGTERM, marks=pytest.mark.full),
        ("hangs", "request.json", signal.SIGKILL),
    ],
)
def test_it_ends_with_a_run_that_is_interrupted_or_killed(write, model, sign, number):
    write({"tasks.jsonl": json.dumps(TASK)})
    flags = f"eval run --environment exact_match -i tasks.jsonl --model-type local_vllm_model --model {model}"
    with subprocess.Popen([sys.executable, "-m", "gym_core", *flags.split()], stderr=subprocess.PIPE) as process:
        eventually(Path(sign).exists)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    stopped()


def test_a_checkpoint_in_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("step 10").mkdir()
    assert run(model_type="vllm", model="~/step 10").scored == 1
    assert stopped()["model"] == json.loads(Path("request.json").read_text())["model"] == str(tmp_path / "step 10")


@pytest.mark.parametrize(
    "settings, words",
    [
        ({}, "give --model"),
        ({"model": "./step-10"}, "no checkpoint at ./step-10"),
        ({"model": "m", "model_options": {"vllm_serve_kwargs": {"host": "localhost"}}}, "'host' cannot be set"),
        ({"model": "m", "model_options": {"vllm_serve_kwargs": {"hf_token": "t"}}}, "set HF_TOKEN"),
        ({"model": "m", "model_options": {"vllm_serve_env_vars": {"PATH": "empty"}}}, "pip install vllm"),
        (
            {"overrides": ["+policy_model.responses_api_models.vllm.use_completions_api=true"]},
            "sent a chat",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_starts(settings, words):
    with pytest.raises(gym_core.GymError, match=words):
        run(model_type="vllm", **settings)
    assert not Path("started.json").exists()


def test_with_a_url_nothing_is_started(saying):
    assert run(model_type="vllm", model_url=saying("5")[1]).scored == 1
    assert not Path("started.json").exists()
