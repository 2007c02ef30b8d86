"""The agent loop, made by Hydra as verl makes it.

Unless verl is installed, its classes are stand-ins with the fields of verl 0.9.1. The rollout server always is one.
"""

import asyncio
import importlib
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import hydra
import pytest
from omegaconf import OmegaConf
from pydantic import BaseModel
from transformers import AutoTokenizer

pytestmark = pytest.mark.slow

CALL = '<tool_call>{"arguments":{"expression":"6*7"},  "name":"calculate"}</tool_call>'
SAMPLING = {"temperature": 0.9, "top_p": 1, "top_k": -1, "repetition_penalty": 1.0, "logprobs": False}
CALCULATOR = {"environment": ["calculator"]}


class AgentLoopMetrics(BaseModel, extra="forbid"):
    generate_sequences: float = 0.0
    tool_calls: float = 0.0
    compute_score: float = 0.0


class AgentLoopOutput(BaseModel, extra="forbid"):
    prompt_ids: list[int]
    response_ids: list[int]
    response_mask: list[int]
    response_logprobs: list[float] | None = None
    reward_score: float | None = None
    num_turns: int = 0
    metrics: AgentLoopMetrics
    extra_fields: dict[str, Any] = {}


class AgentLoopBase:
    def __init__(self, trainer_config, server_manager, tokenizer, processor, dataset_cls, data_config, **_):
        self.config, self.server_manager, self.tokenizer = trainer_config.config, server_manager, tokenizer
        self.rollout_config = self.config.actor_rollout_ref.rollout
        self.apply_chat_template_kwargs = data_config.config.get("apply_chat_template_kwargs", {})


class Client:
    """Spells each reply one character at a time, and moves on to newer weights after each."""

    def __init__(self, tokenizer, replies):
        self.tokenizer, self.replies, self.calls = tokenizer, iter(replies), []
        self.loop = asyncio.get_running_loop()

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        assert asyncio.get_running_loop() is self.loop
        text, step = next(self.replies), len(self.calls)
        tokens = [token for one in text or "" for token in self.tokenizer.encode(one)] + [self.tokenizer.eos_token_id]
        tokens = tokens[: sampling_params.pop("max_tokens")]
        self.calls.append(SimpleNamespace(id=request_id, prompt=prompt_ids, sampling=sampling_params, tokens=tokens))
        return SimpleNamespace(
            token_ids=tokens,
            log_probs=[-0.5] * len(tokens) if sampling_params["logprobs"] else None,
            stop_reason="aborted" if text is None else "completed",
            extra_fields={"min_global_steps": step, "max_global_steps": step},
        )


@pytest.fixture(scope="module")
def adapter():
    with pytest.MonkeyPatch.context() as patch:
        if not find_spec("verl"):
            classes = {one.__name__: one for one in (AgentLoopBase, AgentLoopMetrics, AgentLoopOutput)}
            patch.setitem(sys.modules, "verl.experimental.agent_loop.agent_loop", SimpleNamespace(**classes))
        return importlib.import_module("gym_trainers.verl")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def start(adapter, tokenizer):
    """`await start(replies)` runs one loop, and returns its outputs and the server's calls."""

    async def run(replies, settings=CALCULATOR, response_length=400, use_v1=True, tokenizer=tokenizer, **more):
        rollout = {"prompt_length": 400, "response_length": response_length, "max_model_len": None}
        data = {"apply_chat_template_kwargs": {"note": "abab"}}
        dapo = {"enable": "metric" in more, "metric": more.get("metric", "acc")}
        config = OmegaConf.create(
            {"trainer": {"use_v1": use_v1}, "actor_rollout_ref": {"rollout": rollout}, "data": data}
            | {"algorithm": {"filter_groups": dapo}}
        )
        client = Client(tokenizer, replies)
        loop = hydra.utils.instantiate(
            config=OmegaConf.create(
                {"name": "gym", "_target_": "gym_trainers.verl.GymAgentLoop", "settings": settings}
            ),
            trainer_config=SimpleNamespace(config=config),
            server_manager=client,
            tokenizer=tokenizer,
            processor=None,
            hf_model_type="llama",
            dataset_cls=None,
            data_config=SimpleNamespace(config=config.data),
            tools=None,
        )
        if (columns := more.get("columns")) is None:
            row = {"responses_create_params": {"input": "6 * 7?", "metadata": more.get("metadata")}, "answer": 42}
            adapter.write_tasks("train.jsonl", **settings, input=[row])
            columns = json.loads(Path("train.jsonl").read_text())
            assert columns["prompt"][-1] == {"role": "user", "content": "6 * 7?"}
        return await loop.run(dict(SAMPLING), uid="u", session_id=0, **columns), client.calls

    return run


@pytest.fixture
def play(start):
    """`play(*replies)` plays a group of one."""
    return lambda *replies, **options: asyncio.run(start(replies, **options))


@pytest.fixture
def group(start):
    """`group(*replies)` plays a group as verl does, and returns each rollout's rewards or its exception's type."""

    async def run(replies, options):
        results = await asyncio.gather(*(start([one], **options) for one in replies), return_exceptions=True)
        return [type(one) if isinstance(one, Exception) else [each.reward_score for each in one[0]] for one in results]

    return lambda *replies, **options: asyncio.run(run(replies, options))


def sampled(output):
    return [token for token, mask in zip(output.response_ids, output.response_mask, strict=True) if mask]


def test_a_tool_rollout_is_the_tokens_that_the_server_saw_and_sampled(play, tokenizer):
    (output,), (first, second) = play(CALL, "It is 42")
    assert output.prompt_ids == first.prompt
    assert output.prompt_ids + output.response_ids == second.prompt + second.tokens
    assert sampled(output) == first.tokens + second.tokens
    assert "<tool_response>\n42\n" in tokenizer.decode(second.prompt)
    assert output.response_logprobs == [-0.5 * mask for mask in output.response_mask]
    assert (output.reward_score, output.num_turns) == (1, 4)
    assert output.extra_fields == {"reward_extra_info": {"score": 1}, "min_global_steps": 0, "max_global_steps": 1}
    assert first.id == second.id != play("41")[1][0].id
    assert first.sampling == second.sampling == SAMPLING | {"logprobs": True}


@pytest.mark.parametrize(("length", "calls"), [(10, 1), (len(CALL) + 5, 1), (len(CALL) + 50, 2)])
def test_an_episode_ends_at_the_response_length_and_is_graded(play, length, calls):
    (output,), made = play(CALL, "Hm. " * 50 + "42", response_length=length)
    assert len(output.response_ids) <= length and len(made) == calls and output.reward_score == 0


def test_a_reply_ends_at_the_tasks_stop_string(play, tokenizer):
    (output,), _ = play("42 Q: 43", metadata={"extra_body": '{"stop": "Q:"}'})
    assert (tokenizer.decode(output.response_ids), output.reward_score) == ("42 Q:", 1)


def test_a_split_rollout_gives_an_output_for_each_segment(play, toy, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(toy.save(tmp_path / "toy", "{{ note }}" + toy.FORGETFUL))
    outputs, calls = play("ab", "aa", tokenizer=tokenizer, settings=own("Asking"))
    assert [(one.prompt_ids, sampled(one)) for one in outputs] == [(one.prompt, one.tokens) for one in calls]
    assert [one.reward_score for one in outputs] == [0.5, 0.5]
    assert tokenizer.decode(calls[0].prompt).startswith("abab")


def own(name):
    Path("gym.yaml").write_text(f"environments: {{{name.lower()}: {{target: 'for_verl:{name}', description: A}}}}")
    Path("for_verl.py").write_text("""
from gym_core import Environment, Verdict
class Numbers(Environment):
    def verify(self, task, response): return Verdict(9, masked=True) if response.text == "mask" else int(response.text)
class Broken(Environment):
    def verify(self, task, response): raise OSError("no disk")
class Asking(Environment):
    def reply(self, response): return "b" if response.text == "ab" else None
    def verify(self, task, response): return 0.5
""")
    return {"environment": name.lower()}


@pytest.mark.parametrize(
    ("replies", "rewards"),
    [
        (["breaks the grader", "5", "3", "mask"], [[3], [5], [3], []]),
        (["5", None], [[5], RuntimeError]),
        (["mask", "mask"], [RuntimeError, RuntimeError]),
    ],
)
def test_breaking_the_grader_gets_the_worst_reward_and_a_fault_gets_none(group, replies, rewards):
    assert group(*replies, settings=own("Numbers")) == rewards


@pytest.mark.parametrize(
    ("split", "metric", "names"),
    [("train", "acc", {"score", "acc"}), ("train", "reward", {"score"}), ("validation", "acc", {"score"})],
)
def test_dapos_filter_finds_its_metric(adapter, play, split, metric, names):
    adapter.write_tasks("tasks.jsonl", **CALCULATOR, split=split, limit=1)
    columns = json.loads(Path("tasks.jsonl").read_text())
    (output,), _ = play(str(json.loads(columns["gym_task"])["row"]["answer"]), columns=columns, metric=metric)
    assert output.extra_fields["reward_extra_info"] == dict.fromkeys(names, 1)


def test_a_failure_in_a_group_with_no_reward_names_its_cause(play):
    with pytest.raises(RuntimeError, match="OSError at the stage 'grader': no disk"):
        play("42", settings=own("Broken"))
    with pytest.raises(RuntimeError, match="broke off the reply"):
        play(None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_v1": False}, "trainer.use_v1=true"),
        ({"columns": {"raw_prompt": []}}, "write_tasks"),
        ({"settings": CALCULATOR | {"model": "other"}}, "Leave out 'model'"),
    ],
)
def test_mistakes_are_named(play, options, message):
    with pytest.raises(Exception, match=message):  # Hydra wraps an error in one of its own.
        play("42", **options)
