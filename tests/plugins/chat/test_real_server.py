"""`chat` and `openai` against `transformers serve`, which needs `pip install transformers[serving]`."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gym_core

pytestmark = [pytest.mark.full, pytest.mark.parametrize("model_type", ["chat", "openai"])]

MODEL = "ibm-granite/granite-4.0-350m"
# The server has no parser of its own for this model's tool calls, and takes one from the tokenizer's settings.
REPLIES = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|start_of_role|>assistant<|end_of_role|>",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|end_of_text|>", "content": "text"},
    },
}


class Weather(gym_core.Environment):
    @gym_core.tool
    def get_weather(self, city: str) -> str:
        """Report the weather in a city."""
        return f"It is 17 degrees in {city}."

    def verify(self, task, response):
        return "17" in response.text


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    folder = tmp_path_factory.mktemp("granite")
    for name in ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"):
        (folder / name).symlink_to(hf_hub_download(MODEL, name))
    settings = json.loads(Path(hf_hub_download(MODEL, "tokenizer_config.json")).read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"response_template": REPLIES}))
    return folder


@pytest.fixture(scope="module")
def url(checkpoint):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"serve {checkpoint} --host 127.0.0.1 --port {port} --max-model-len 1024 --dtype float32"
    with subprocess.Popen([Path(sys.executable).with_name("transformers"), *flags.split()]) as server:
        yield f"http://127.0.0.1:{port}/v1"
        server.terminate()


@pytest.fixture
def play(url, model_type):
    def play(prompt, fails=False, **settings):
        settings = {"temperature": 0, "max_output_tokens": 60, **settings}
        settings |= {"model_url": url, "model_type": model_type, "model_endpoint_readiness_timeout_seconds": 500}
        [rollout] = gym_core.stream(environment=Weather, input=[{"input": prompt}], **settings)
        assert bool(rollout.failure) == fails, rollout.failure
        return rollout

    return play


def test_the_model_calls_a_tool_and_reads_its_result(play):
    rollout = play("What is the weather in Oslo?")
    assert [(call.name, call.parse()) for call in rollout.response.tool_calls] == [("get_weather", {"city": "Oslo"})]
    assert (rollout.reward, rollout.steps, rollout.stop_reason) == (1, 2, "completed")
    assert rollout.response.usage.input_tokens > rollout.response.usage.output_tokens > 0


def test_a_conversation_with_a_malformed_call_is_accepted(play):
    conversation = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"type": "function_call", "call_id": "1", "name": "get_weather", "arguments": '{"city": "Os'},
        {"type": "function_call_output", "call_id": "1", "output": "Invalid tool call arguments"},
    ]
    assert play(conversation, max_output_tokens=3).response.usage.output_tokens == 3


def test_a_prompt_that_does_not_fit_is_never_scored(play):
    assert play("word " * 2000, fails=True).failure.type == "ContextOverflow"


def test_a_wrong_model_stops_the_run(play, checkpoint):
    with pytest.raises(gym_core.RunStopped, match=f"has no model 'other'.* It serves: {checkpoint}"):
        play("Hello.", model="other")
