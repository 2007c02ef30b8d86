"""Token capture, against a stand-in with the routes and reply shapes of vLLM 0.35.

Its tokenizer has a token for each character, but its model also samples "ab" as one. Such text changes its tokens when
it is decoded and encoded again.
"""

import json

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core import Request, training_sequences
from gym_plugins.models.chat.capture import _after_turn

END, AB = 1, 2
CALL = {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "echo", "arguments": '{"text": "ab"}'}}]}
FIELDS = {"prompt_token_ids", "generation_token_ids", "generation_log_probs"}


def encode(text):
    return list(map(ord, text))


def written(message, with_reasoning=True):
    thought = f"({message['reasoning']})" if with_reasoning and message.get("reasoning") else ""
    calls = "".join(one["function"]["arguments"] for one in message.get("tool_calls", ()))
    return thought + (message.get("content") or "") + calls


def sampled(message):
    return [*encode(written(message).replace("ab", chr(AB))), END]


class Vllm:
    def __init__(self, *turns, takes_ids=True, tokenizes=True, shows_reasoning=True, spoil=lambda reply: None):
        self.turns, self.spoil = turns or (CALL, {"content": "cab"}, {"content": "done"}), spoil
        self.takes_ids, self.tokenizes, self.shows_reasoning = takes_ids, tokenizes, shows_reasoning
        self.prompts, self.chats = [], []

    def render(self, body):
        text = "".join(f"{one['role']}:{written(one, self.shows_reasoning)}{chr(END)}\n" for one in body["messages"])
        return encode(text + "assistant:" * body.get("add_generation_prompt", True))

    def __call__(self, body):
        if "logprobs" not in body:
            return {"tokens": self.render(body)} if self.tokenizes else (404, {"detail": "Not Found"})
        handed = self.takes_ids and body.get("kv_transfer_params", {}).get("prompt_token_ids")
        prompt = handed or self.render(body)
        message = self.turns[sum(one["role"] == "assistant" for one in body["messages"])]
        ids, with_ids = sampled(message), body.get("return_token_ids")
        entries = [{"token": f"token_id:{one}", "logprob": -one / 128, "bytes": [], "top_logprobs": []} for one in ids]
        choice = {"message": dict(message), "logprobs": {"content": entries}, "token_ids": ids if with_ids else None}
        reply = {
            "choices": [choice | {"finish_reason": "stop", "stop_reason": None, "routed_experts": None}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(ids)},
            "prompt_token_ids": prompt if with_ids else None,
        }
        self.prompts.append(prompt)
        self.chats.append(body)
        self.spoil(reply)
        return reply


class Echo(gym_core.Environment):
    @gym_core.tool
    def echo(self, text: str):
        return text

    def reply(self, response):
        return None if response.text == "done" else "Go on."

    def verify(self, task, response):
        return 1


@pytest.fixture
def play(serve):
    def play(vllm, agent=None, **options):
        play.server = serve(vllm)
        settings = {"model_type": "vllm_model_for_training", "model_url": play.server.url, "model_options": options}
        [rollout] = gym_core.stream(environment=Echo, input=[{"input": "Hi."}], agent=agent, **settings)
        return rollout

    return play


@pytest.mark.parametrize("ids_in_reply", [True, False])
def test_each_prompt_extends_the_sampled_tokens(play, ids_in_reply):
    vllm = Vllm()
    rollout = play(vllm, request_prompt_and_generation_token_ids=ids_in_reply)
    [sequence] = training_sequences(rollout)
    learnt = [token for token, mask in zip(sequence.token_ids, sequence.loss_mask, strict=True) if mask]
    assert learnt == [token for turn in vllm.turns for token in sampled(turn)]
    assert [one for one in sequence.log_probs if one] == [-token / 128 for token in learnt]
    assert sequence.token_ids == vllm.prompts[-1] + sampled(vllm.turns[-1])
    assert encode("".join(map(chr, vllm.prompts[-1])).replace(chr(AB), "ab")) == vllm.render(vllm.chats[-1])
    assert set(play.server.paths) == {"/v1/chat/completions", "/tokenize"}
    assert "token_id:" not in json.dumps(rollout.response.output)


def test_the_request_asks_for_tokens_and_echoes_the_last_turns(play):
    vllm = Vllm(*[{"content": text} for text in ("one", "two", "done")])
    assert len(training_sequences(play(vllm))) == 1
    body = vllm.chats[-1]
    asked = {"logprobs": True, "top_logprobs": 0, "return_tokens_as_token_ids": True, "return_token_ids": True}
    assert body.items() >= asked.items()
    assert "kv_transfer_params" not in body
    assert [FIELDS & set(one) for one in body["messages"]] == [set(), set(), set(), FIELDS, set()]


@pytest.mark.parametrize(
    "lack, warning", [("takes_ids", "did not take a prompt as token ids"), ("tokenizes", "has no /tokenize")]
)
def test_a_server_that_takes_no_ids_gives_true_sequences_and_one_warning(play, caplog, lack, warning):
    vllm = Vllm(**{lack: False})
    sequences = training_sequences(play(vllm))
    assert [one.token_ids[: one.prompt_length] for one in sequences] == vllm.prompts
    assert f"was {AB} and is now {ord('a')}" in sequences[1].split_cause
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    "shown, field, count",
    [(True, "both", 1), (False, "both", 2), (True, "none", 2)],
    ids=["kept", "template", "option"],
)
def test_reasoning_that_is_hidden_from_later_turns_splits_the_rollout(play, shown, field, count):
    vllm = Vllm({"reasoning": "Hm", **CALL}, {"content": "done"}, shows_reasoning=shown)
    assert len(training_sequences(play(vllm, reasoning_field=field))) == count
    assert (ord("(") in vllm.prompts[1]) == (count == 1)


def test_an_agents_edit_of_the_history_reaches_the_model(play):
    class Editor(gym_core.Agent):
        async def run(self, request, env, model):
            first = await model.respond(request)
            edited = [{"role": "user", "content": "Ho."}, *first.output, {"role": "user", "content": "More."}]
            second = await model.respond(Request(input=edited, tools=request.tools))
            return second.model_copy(update={"output": first.output + second.output})

    vllm = Vllm({"content": "ab"}, {"content": "done"})
    assert len(training_sequences(play(vllm, Editor()))) == 2
    assert vllm.prompts[1][:8] == encode("user:Ho.")


def test_a_trainers_server_is_left_to_continue_its_own_tokens(play):
    def bundle(reply):
        choice = reply["choices"][0]
        fields = {"prompt_token_ids": [7], "generation_token_ids": [8], "generation_log_probs": [-1.0]}
        choice["message"] |= fields | {"routed_experts": [[1]]}

    output = play(Vllm(spoil=bundle)).response.output
    assert output[0].items() >= {"generation_token_ids": [8], "routed_experts": [[1]]}.items()
    assert "/tokenize" not in play.server.paths


def first(reply):
    return reply["choices"][0]


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda reply: first(reply)["token_ids"].pop(), "14 log probabilities"),
        (lambda reply: first(reply).update(logprobs=None), "needs vLLM"),
        (lambda reply: first(reply)["logprobs"]["content"][3].update(logprob=None), "no log probability"),
        (lambda reply: first(reply)["logprobs"]["content"][3].update(logprob=-9999.0), "not finite"),
        (lambda reply: first(reply)["logprobs"]["content"][3].update(logprob=float("nan")), "not finite"),
        (lambda reply: first(reply).update(token_ids=None, logprobs={"content": [{"logprob": -1}]}), "as text"),
        (lambda reply: reply.update(prompt_token_ids=["a"]), "no whole number"),
        (lambda reply: reply.update(prompt_token_ids=None, usage={"prompt_tokens": 5}), "It read 5 tokens"),
        (lambda reply: first(reply)["message"].update(generation_token_ids=[1]), "no prompt token ids"),
    ],
)
def test_unsound_tokens_are_a_failure(play, spoil, cause):
    vllm = Vllm(spoil=spoil)
    rollout = play(vllm)
    assert (rollout.verdict, len(vllm.chats)) == (None, 1)
    assert cause in rollout.failure.message


def test_a_reply_without_the_prompts_ids_needs_tokenize(play):
    rollout = play(Vllm(tokenizes=False), request_prompt_and_generation_token_ids=False)
    assert "there is no /tokenize" in rollout.failure.message


def test_a_reply_in_vllms_compact_json_keeps_a_lone_surrogate(play):
    vllm = Vllm({"content": "\ud83d"}, {"content": "done"})
    rollout = play(lambda body: (200, json.dumps(vllm(body), separators=(",", ":")).encode()))
    assert rollout.response.output[0]["content"][0]["text"] == "\ud83d"
    assert len(training_sequences(rollout)) == 1


def test_several_choices_are_refused(play):
    assert "--num-repeats" in play(Vllm(), extra_body={"n": 2}).failure.message


words = st.lists(st.integers(10, 12), min_size=3, max_size=6)


@given(words, words, st.sampled_from([[END], [END, 9], [END, 9, 9], []]))
def test_what_is_new_starts_after_the_token_that_ended_the_turn(history, new, closing):
    head = history + closing
    whole = head + ([] if closing else [END]) + new + [END]
    assert [*history, END, *_after_turn(head, whole, END)] == whole
    assert _after_turn([13, *head[1:]], whole, END) is None


def test_nemo_gyms_name_and_keys_turn_it_on(serve):
    url = serve(Vllm({"content": "ab"})).url
    run = {"environment": "exact_match", "input": [{"input": "Hi.", "answer": "ab"}], "model_url": url}
    key = "++policy_model.responses_api_models.vllm_model.return_token_id_information=true"
    for number, (name, keys) in enumerate([("vllm_model/vllm_model_for_training", []), ("vllm_model", [key])]):
        summary = gym_core.evaluate(**run, output=f"{number}/rollouts.jsonl", model_type=name, overrides=keys)
        [rollout] = gym_core.read_rollouts(summary.output)
        assert training_sequences(rollout)[0].token_ids[-2:] == [AB, END]
