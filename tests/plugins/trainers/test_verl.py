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

from gym_core import GymError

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
        rollout["n"] = more.get("n", 4)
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
            columns = json.loads(Path("train.jsonl").read_text().splitlines()[more.get("line", 0)])
            assert columns["prompt"][-1] == {"role": "user", "content": "6 * 7?"}
        columns = columns | {"uid": more.get("uid", "u"), "session_id": 0, "global_steps": 3}
        return await loop.run(dict(SAMPLING), **columns), client.calls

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
    reported = {"score": 1, "parts/verify": 1, "parts/steps": 0}
    assert output.extra_fields == {"reward_extra_info": reported, "min_global_steps": 0, "max_global_steps": 1}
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
from gym_core import Environment, MultiplayerEnvironment, Verdict, group_reward
class Numbers(Environment):
    def verify(self, task, response): return Verdict(9, masked=True) if response.text == "mask" else int(response.text)
class Broken(Environment):
    def verify(self, task, response): raise OSError("no disk")
class Asking(Environment):
    def reply(self, response): return "b" if response.text == "ab" else None
    def verify(self, task, response): return 0.5
class Ranked(Numbers):
    def reply(self, response): self.add_reward(0.25)
    @group_reward(weight=10)
    def rank(self, task, rollouts):
        with open("groups.txt", "a") as file: print(*(one.rollout_index for one in rollouts), file=file)
        return [sum(other.reward < one.reward for other in rollouts) // (one.verify_reward != 13) for one in rollouts]
class Duel(MultiplayerEnvironment):
    players = ("ann", "bob")
    moves = 0
    def setup(self, task): return "walrus"
    def reply(self, response):
        self.moves += 1
        self.player = self.players[self.moves % 2]
        return None if response.text.startswith("end") else ("walrus", "tulip")[self.moves % 2]
    def verify(self, task, response):
        assert response.text != "end badly"
        return {"ann": self.moves, "bob": -self.moves}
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


def test_a_group_reward_is_added_once_over_the_whole_group(group):
    rewards = group("5", "breaks the grader", "3", "mask", "4", settings=own("Ranked"))
    assert rewards == [[25.25], [3.25], [3.25], [], [14.25]]
    assert Path("groups.txt").read_text() == "0 2 4\n"
    assert group("5", "13", settings=own("Ranked")) == [RuntimeError, RuntimeError]  # The group reward raises.


def test_groups_of_one_task_are_apart_and_report_their_parts_and_turns(start):
    async def run():
        members = [("u", "1"), ("v", "7"), ("u", "2"), ("v", "6")]
        return await asyncio.gather(*(start([reply], own("Ranked"), uid=uid) for uid, reply in members))

    outputs = [output for (output,), _ in asyncio.run(run())]
    assert [one.reward_score for one in outputs] == [1.25, 17.25, 12.25, 6.25]
    extra = outputs[1].extra_fields
    assert extra["reward_extra_info"] == {"score": 17.25, "parts/verify": 7, "parts/steps": 0.25, "parts/rank": 1}
    assert extra["gym_turns"] == [{"index": 0, "start": 0, "end": 2, "reward": 17.25}]


def test_a_rollout_without_a_group_reward_does_not_wait_for_its_group(start, monkeypatch):
    generate = Client.generate

    async def stalling(self, request_id, **request):
        output = await generate(self, request_id, **request)
        await asyncio.sleep(3600 if len(output.token_ids) > 2 else 0)
        return output

    async def run():
        slow, quick = (asyncio.create_task(start([reply], own("Numbers"))) for reply in ("1000", "1"))
        (output,), _ = await asyncio.wait_for(quick, 60)
        assert output.reward_score == 1 and not slow.done()

    monkeypatch.setattr(Client, "generate", stalling)
    asyncio.run(run())


def test_a_group_of_one_is_refused_for_training_and_named_in_validation(play):
    with pytest.raises(GymError, match=r"'rank' .* Set actor_rollout_ref.rollout.n to 2"):
        play("5", settings=own("Ranked"), n=1)
    (output,), _ = play("5", settings=own("Ranked"))
    reported = {"score_without_group_rewards": 5.25, "parts/verify": 5, "parts/steps": 0.25}
    assert (output.reward_score, output.extra_fields["reward_extra_info"]) == (5.25, reported)


@pytest.mark.parametrize(("line", "player", "reward", "hidden"), [(0, "ann", 4, "tulip"), (1, "bob", -4, "walrus")])
def test_each_player_has_a_row_with_its_own_tokens_and_reward(play, tokenizer, line, player, reward, hidden):
    (output,), calls = play("A", "B", "C", "end", settings=own("Duel"), line=line)
    assert sampled(output) == calls[line].tokens + calls[line + 2].tokens
    assert hidden not in tokenizer.decode(output.prompt_ids + output.response_ids)
    assert output.reward_score == output.extra_fields["reward_extra_info"][f"players/{player}/reward"] == reward


@pytest.mark.parametrize(("line", "rewards"), [(0, [2, 3, 2]), (1, [-2, -3, -3])])
def test_breaking_the_grader_gets_the_worst_reward_of_the_same_player(start, line, rewards):
    async def run():
        games = (["A", "end"], ["A", "B", "end"], ["A", "end badly"])
        return await asyncio.gather(*(start(replies, own("Duel"), line=line) for replies in games))

    assert [output.reward_score for (output,), _ in asyncio.run(run())] == rewards


def test_the_response_length_holds_for_each_players_sequence(play):
    for line in range(2):
        (output,), calls = play(*["12345678"] * 9, "end", settings=own("Duel"), line=line, response_length=50)
        assert len(output.response_ids) <= 50 and 4 < len(calls) < 10


def test_a_player_who_never_moved_counts_with_no_token_to_train(play):
    (output,), _ = play("end", settings=own("Duel"), line=1)
    assert (output.reward_score, output.response_mask, output.extra_fields["max_global_steps"]) == (-1, [0], 2)


def test_a_row_for_a_player_that_is_not_the_policys_is_refused(adapter, play):
    adapter.write_tasks("tasks.jsonl", **own("Duel"), input=[{"input": "Go."}])
    columns = json.loads(Path("tasks.jsonl").read_text().splitlines()[1].replace("bob", "eve"))
    with pytest.raises(GymError, match="Give write_tasks the same settings"):
        play("end", settings=own("Duel"), columns=columns)


@pytest.mark.parametrize(
    ("split", "metric", "names"),
    [("train", "acc", {"score", "acc"}), ("train", "reward", {"score"}), ("validation", "acc", {"score"})],
)
def test_dapos_filter_finds_its_metric(adapter, play, split, metric, names):
    adapter.write_tasks("tasks.jsonl", **CALCULATOR, split=split, limit=1)
    columns = json.loads(Path("tasks.jsonl").read_text())
    (output,), _ = play(str(json.loads(columns["gym_task"])["row"]["answer"]), columns=columns, metric=metric)
    assert output.extra_fields["reward_extra_info"] == dict.fromkeys(names, 1) | {"parts/verify": 1, "parts/steps": 0}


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
