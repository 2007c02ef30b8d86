import json

import pytest
from hypothesis import given, strategies as st

from gym_plugins.models.local.calls import MARKERS, UNREADABLE, split_calls

PROPERTIES = {"text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"}}
TOOLS = [{"type": "function", "function": {"name": "note", "parameters": {"properties": PROPERTIES}}}]
CALL = '{"name": "note", "arguments": {"count": 7}}'
READ = ("note", '{"count": 7}')


def split(text):
    prose, calls = split_calls(text, TOOLS)
    return prose, [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize(
    ("text", "prose", "count"),
    [
        (f"Noted.\n<tool_call>\n{CALL}\n</tool_call>", "Noted.", 1),
        (f"<tool_call>{CALL}</tool_call>\n<tool_call>{CALL}</tool_call> Done.", "Done.", 2),
        (f"<tool_call>{CALL}<tool_call>{CALL}", "", 2),
        ('<tool_call>{"name": "note", "arguments": "{\\"count\\": 7}"}</tool_call>', "", 1),
        ("<tool_call>\n<function=note>\n<parameter=count>\n7\n</parameter>\n</function>\n</tool_call>", "", 1),
        ('{"name": "note", "parameters": {"count": 7}}', "", 1),
        (f"Well.<|python_tag|>{CALL}; {CALL}", "Well.", 2),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", 2),
        ('Sure.[TOOL_CALLS]note[ARGS]{"count": 7}[TOOL_CALLS]note[CALL_ID]a1[ARGS]{"count": 7}', "Sure.", 2),
        ('{"name": "Ada", "parameters": 3}', '{"name": "Ada", "parameters": 3}', 0),
        (f"You could send {CALL}", f"You could send {CALL}", 0),
    ],
)
def test_each_format(text, prose, count):
    assert split(text) == (prose, [READ] * count)


def test_without_tools_a_call_is_prose():
    assert split_calls(f"<tool_call>{CALL}</tool_call>", []) == (f"<tool_call>{CALL}</tool_call>", [])


def test_a_call_may_have_no_arguments():
    assert split('<tool_call>{"name": "note"}</tool_call>') == ("", [("note", "{}")])


def test_xml_values_take_their_types_from_the_schema():
    values = {"text": "7", "count": "many", "flag": "True", "other": " a\nb"}
    body = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    _, [call] = split_calls(f"<tool_call><function=note>{body}</function></tool_call>", TOOLS)
    assert call.parse() == values | {"flag": True}


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ('{"name": "note", "arguments": {"text": "buy mi', "note"),
        ('{"name": "note", "arguments": {"text": "a" "count": 3}}', "note"),
        ('{"name": "note", "arguments": {"count": 3}{"count": 8}}', "note"),
        ("{'name': 'note', 'arguments': {}}", "note"),
        ("<function=note><parameter=count>7</function>", "note"),
        ('{"name": "note", "count": 7}', UNREADABLE),
        ('{"name": 5, "arguments": {}}', UNREADABLE),
        ("note(7)", UNREADABLE),
        ("", UNREADABLE),
    ],
)
def test_a_malformed_call_keeps_its_text_and_spares_the_next(body, name):
    assert split(f"<tool_call>\n{body}\n</tool_call><tool_call>{CALL}</tool_call>") == ("", [(name, body), READ])


PIECES = [*MARKERS, "<function=", "<parameter=", "</parameter>", "</function>", '"name"', '"arguments"', CALL, "note"]
NOISE = st.lists(st.sampled_from([*PIECES, *'{}[]<>":,;\\\n \ud800']) | st.text(max_size=3)).map("".join)


@given(NOISE)
def test_any_text_can_be_split(text):
    prose, calls = split(text)
    assert all(name and isinstance(arguments, str) for name, arguments in calls)
    assert bool(calls) >= any(marker in text for marker in ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>"))
    assert calls or prose == text


@given(st.lists(st.dictionaries(NOISE, NOISE | st.integers(), max_size=3), min_size=1, max_size=3))
def test_any_arguments_survive_even_with_tags_in_them(wanted):
    text = "\n".join(f"<tool_call>{json.dumps({'name': 'note', 'arguments': one})}</tool_call>" for one in wanted)
    assert [call.parse() for call in split_calls(text, TOOLS)[1]] == wanted


@pytest.mark.parametrize("start", ["<tool_call>", "<tool_call><function=note>", "[TOOL_CALLS]", "<|python_tag|>"])
@pytest.mark.parametrize("loop", ["<tool_call>{", "<parameter=text>", '\\"', '"name" ', "[", " ", "<", "9"])
def test_a_model_stuck_in_a_loop_is_read_at_once(start, loop):
    """In quadratic time these would outlast the suite's limit."""
    assert split(start + loop * (300_000 // len(loop)))[1]
