import pytest
from transformers import AutoTokenizer

from gym_core import ModelError, Request, Response, ToolCall
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.parameters import Parameters
from gym_plugins.models.local.prompt import PromptEncoder
from gym_plugins.models.local.reply import Decoder

pytestmark = pytest.mark.slow

SMALL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"
TOOLS = [{"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'

# As demanding as the strictest real ones together: no system role, one call a turn, dict arguments, ids of nine.
STRICT = """{{ tools }}
{%- for message in messages %}
  {%- if message.role == 'system' or message.tool_calls | length > 1 %}{{ raise_exception('not here') }}{% endif %}
  {{- '|' + message.role + ':' + message.content }}
  {%- for call in message.tool_calls %}
    {%- if call.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}
    {%- for name, value in call.function.arguments.items() %}{{ name }}={{ value }}{% endfor %}
  {%- endfor %}
{%- endfor %}"""


def weightless(name=SMALL, **changes):
    tokenizer = AutoTokenizer.from_pretrained(name, **changes)
    return Checkpoint(name, None, tokenizer, "It reads text only.", 4096, frozenset(), {})


def history(*arguments):
    calls = [ToolCall("weather", text) for text in arguments]
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "cold"} for call in calls]
    opening = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Oslo?"}]
    return Request(input=[*opening, *Response.of(tool_calls=calls).output, *results], tools=TOOLS)


def read(checkpoint, text, stopped=True):
    prompt = PromptEncoder(checkpoint).encode(Request(input="Oslo?", tools=TOOLS), {})
    tokens = checkpoint.tokenizer.encode(text) + [checkpoint.tokenizer.eos_token_id] * stopped
    response = Decoder(checkpoint).response(
        prompt, Parameters(max_output_tokens=1), tokens, [0.0] * len(tokens), stopped
    )
    return response.reasoning, response.text, [(call.name, call.arguments) for call in response.tool_calls]


def test_a_template_with_tools_is_used_as_it_is(caplog):
    text = PromptEncoder(weightless(GRANITE)).encode(history('{"city":"Oslo"}'), {}).text
    assert text.startswith("<|start_of_role|>system<|end_of_role|>Be brief.\n\nYou are a helpful assistant with access")
    assert f"{CALL}<|end_of_text|>" in text
    assert "no place for tools" not in caplog.text


def test_a_template_that_drops_tools_gets_them_as_text(caplog):
    prompter = PromptEncoder(weightless())
    for _ in range(2):
        text = prompter.encode(history('{"city": "Oslo"}'), {}).text
    assert text.startswith('<|im_start|>system\nBe brief.\n\nYou have these tools:\n{"name": "weather"')
    assert f"assistant\n{CALL}<|im_end|>\n<|im_start|>user\n<tool_response>\ncold\n</tool_response>" in text
    assert caplog.text.count("no place for tools") == 1


def test_nothing_the_model_wrote_breaks_a_strict_template():
    prompter = PromptEncoder(weightless(chat_template=STRICT))
    text = prompter.encode(history('{"city": "Os'), {}).text
    assert text.endswith('|user:Be brief.\n\nOslo?|assistant:malformed={"city": "Os|tool:cold')
    assert f"|assistant:{CALL}\n\n{CALL}|user:" in prompter.encode(history(*['{"city": "Oslo"}'] * 2), {}).text


def test_a_refused_conversation_quotes_the_template():
    template = "{{ raise_exception('one turn only') if messages | length > 1 else messages[0].content }}"
    with pytest.raises(ModelError, match="refused the conversation: one turn only"):
        PromptEncoder(weightless(chat_template=template)).encode(history("{}"), {})


def test_a_call_inside_reasoning_is_no_call():
    checkpoint = weightless()
    assert read(checkpoint, f"<think>{CALL}</think>Cold.") == (CALL, "Cold.", [])
    assert read(checkpoint, f"<think>Ask.</think>{CALL}") == ("Ask.", "", [("weather", '{"city": "Oslo"}')])


def test_reasoning_that_the_prompt_opened():
    checkpoint = weightless(chat_template="{{ messages }}<think>\n")
    assert read(checkpoint, "Hm.</think>Cold.") == ("Hm.", "Cold.", [])
    assert read(checkpoint, CALL, stopped=False) == (CALL, "", [])


def test_special_tokens_are_dropped_unless_they_mark_a_call():
    checkpoint = weightless()
    checkpoint.tokenizer.add_tokens(["[TOOL_CALLS]", "[ARGS]"], special_tokens=True)
    assert read(checkpoint, "So<|im_start|>[TOOL_CALLS]weather[ARGS]{}") == ("", "So", [("weather", "{}")])


@pytest.mark.parametrize("marks", [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>")])
def test_reasoning_between_special_tokens_is_no_part_of_the_answer(marks):
    checkpoint = weightless()
    checkpoint.tokenizer.add_tokens(list(marks), special_tokens=True)
    assert read(checkpoint, "Warm?".join(marks) + "Cold.") == ("Warm?", "Cold.", [])


def test_a_tokenizer_may_bring_its_own_format():
    call = {"open": "<do>", "close": "</do>", "repeats": True, "content": "json"}
    fields = {"thinking": {"open": "<hm>", "close": "</hm>"}, "tool_calls": call, "content": {"close": "<|im_end|>"}}
    checkpoint = weightless(response_template={"start_anchor": "<|im_start|>assistant\n", "fields": fields})
    assert read(checkpoint, "<hm>Easy.</hm>Cold.") == ("Easy.", "Cold.", [])
    assert read(checkpoint, '<do>{"name": "weather", "arguments": {}}</do>') == ("", "", [("weather", "{}")])
    assert read(checkpoint, "<do>{</do>") == ("", "", [("unreadable_tool_call", "<do>{</do><|im_end|>")])
