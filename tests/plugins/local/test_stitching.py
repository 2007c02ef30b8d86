"""Each prompt continues the tokens of the call before it. No weights are needed: the replies are given."""

import functools

import pytest
from hypothesis import given, settings, strategies as st
from transformers import AutoTokenizer

from gym_core import Request
from gym_plugins.models.local.checkpoint import TEXT_ONLY, Checkpoint
from gym_plugins.models.local.parameters import Parameters
from gym_plugins.models.local.prompt import PromptEncoder
from gym_plugins.models.local.reply import Decoder

pytestmark = pytest.mark.slow

SMALL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"
TOOLS = [{"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}]
CALL = '<tool_call>{"arguments":{"city":"Oslo"},   "name":"weather"}</tool_call>'

# As Qwen3's: reasoning is shown until the user speaks again. A result is named after its call, as Gemma's is.
FORGETFUL = """{{ tools }}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + (' ' + message.name if message.name else '') + '\\n' }}
  {%- if message.reasoning and 'user' not in messages[loop.index:] | map(attribute='role') %}
    {{- '<think>' + message.reasoning + '</think>' }}
  {%- endif %}
  {{- message.content }}{{ message.tool_calls | tojson if message.tool_calls }}{{ '<|im_end|>\\n' }}
{%- endfor %}{{ '<|im_start|>assistant\\n' }}"""


@functools.cache
def load(name=SMALL, **changes):
    tokenizer = AutoTokenizer.from_pretrained(name, **changes)
    stops = {tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|endoftext|>")}
    return Checkpoint(name, None, tokenizer, TEXT_ONLY, 4096, frozenset(stops), {})


class Chat:
    def __init__(self, checkpoint):
        self.checkpoint, self.tokenizer = checkpoint, checkpoint.tokenizer
        self.request = Request(input="Oslo?", tools=TOOLS)

    def prompt(self):
        """From a new prompter each time, as another replica would make it."""
        return PromptEncoder(self.checkpoint).encode(self.request, {})

    def spell(self, text):
        """One token for each character, which is not how a tokenizer would encode it."""
        return [token for character in text for token in self.tokenizer.encode(character, add_special_tokens=False)]

    def say(self, text, end=None, then="Sure?"):
        """Play a turn, then the results of its calls or the user's words. Returns all the tokens up to its end."""
        prompt = self.prompt()
        generated = self.spell(text) + ([self.tokenizer.eos_token_id] if end is None else end)
        stopped = generated[-1] in self.checkpoint.stop_tokens
        turn = Decoder(self.checkpoint).response(
            prompt, Parameters(max_output_tokens=1), generated, [-1.0] * len(generated), stopped
        )
        results = [
            {"type": "function_call_output", "call_id": one.call_id, "output": "cold"} for one in turn.tool_calls
        ]
        self.request = self.request.extended(turn.output + (results or [{"role": "user", "content": then}]))
        return prompt.tokens + generated

    def added_to(self, earlier):
        tokens = self.prompt().tokens
        assert tokens[: len(earlier)] == earlier
        return self.tokenizer.decode(tokens[len(earlier) :])

    def is_plain(self):
        prompt = self.prompt()
        return prompt.tokens == self.tokenizer.encode(prompt.text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("name", "opening", "end"),
    [(SMALL, "<|im_start|>{}\n", "<|im_end|>"), (GRANITE, "<|start_of_role|>{}<|end_of_role|>", "<|end_of_text|>")],
)
def test_only_what_is_new_is_encoded(name, opening, end):
    chat = Chat(load(name))
    user, assistant = opening.format("user"), opening.format("assistant")
    result = "<tool_response>\ncold\n</tool_response>"
    added = chat.added_to(chat.say(CALL)).replace(f"{user}\n", user)
    assert added == f"\n{user}{result}{end}\n{assistant}"
    assert chat.added_to(chat.say(f"Twice. {CALL}{CALL}")).count(result) == 2
    assert chat.added_to(chat.say('<tool_call>{"name": "weath')).count(result) == 1
    assert chat.added_to(chat.say(f"  Cold.{end} ")) == f"\n{user}Sure?{end}\n{assistant}"
    assert not chat.is_plain()


@pytest.mark.parametrize("end", [[], [0], [1]], ids=["cut short", "another stop token", "cut at a special token"])
def test_a_turn_that_the_model_left_open_is_closed(end):
    chat = Chat(load())
    assert chat.added_to(chat.say("Cold", end)).startswith("<|im_end|>\n<|im_start|>user\nSure?")


PIECES = ["a", " ", "\n", "é", "🦊", '"', "{", "}", "<tool_call>", "</tool_call>", "<|im_end|>", "<|im_start|>", CALL]


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=1, max_size=3))
def test_whatever_the_model_writes_is_continued(texts):
    chat = Chat(load())
    for text in texts:
        assert chat.added_to(chat.say(text)).startswith("\n<|im_start|>user\n")


def test_a_template_that_drops_reasoning_has_its_way():
    chat = Chat(load(chat_template=FORGETFUL))
    added = chat.added_to(chat.say(f"<think>Ask.</think>{CALL}"))
    assert added == "\n<|im_start|>tool weather\ncold<|im_end|>\n<|im_start|>assistant\n"
    chat.say("Cold.")
    assert chat.is_plain()
    assert "Ask." not in chat.prompt().text
    assert "Sure?" in chat.added_to(chat.say("Yes."))  # The new segment goes on.
    chat.say("<think>Again?</think>Yes.")
    assert chat.is_plain()


@pytest.mark.parametrize(
    ("index", "change"),
    [
        (0, {"content": "Rome?"}),
        (1, {"arguments": '{"city": "Rome"}'}),
        (2, {"output": "warm"}),
        (3, {"content": "Warm."}),
        (3, {"generation_token_ids": None}),
        (3, {"prompt_token_ids": [1, 2, 3]}),
    ],
)
def test_an_agent_that_rewrites_history_has_its_way(index, change):
    chat = Chat(load())
    chat.say(CALL)
    chat.say("Cold.")
    chat.request.input[index] |= change
    assert chat.is_plain()
    assert "Sure?" in chat.added_to(chat.say("Yes."))
    assert "Sure?" in chat.added_to(chat.say("Yes!"))


@pytest.mark.parametrize("token", [10**9, -1, "7", 1.0])
def test_an_id_that_is_no_token_never_reaches_the_model(token):
    chat = Chat(load())
    chat.say("Cold.")
    chat.request.input[1]["generation_token_ids"].insert(0, token)
    assert chat.is_plain()


def test_ids_that_a_client_has_turned_into_floats_never_reach_the_model():
    chat = Chat(load())
    chat.say("Cold.")
    turn = chat.request.input[1]
    turn["prompt_token_ids"] = list(map(float, turn["prompt_token_ids"]))
    assert chat.is_plain()
