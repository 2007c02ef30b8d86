import pytest
from hypothesis import given, strategies as st

from gym_core import Response
from gym_core.answers import extract_boxed, extract_choice, extract_code, extract_math, extract_tag
from gym_core.reasoning import without_reasoning

PIECES = ["\\boxed{", "}", "<answer>", "</answer>", "```", "```python\n", "\n", " ", "Answer: ", "A", "(B)", " or "]
PIECES += ["A is correct ", "<think>", "</think>", "f(", "x, ", "with ", '"', "1", "\ud800", "$", "~", "if "]
PIECES += ['"answer": "', "<|begin_of_box|>", "<|im_end|>", "Wait, no, it's ", "<code>", "`", "> ", "not "]
PIECES += ["Actually, ", "option A ", "[DONE]\n"]
texts = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


def read_every_way(text):
    assert extract_choice(text, ["x", "f("]) in (None, "A", "B")
    found = [extract_boxed(text), extract_tag(text), *extract_math(text)]
    found += [extract_code(text, language) for language in ("python", "sql", "json", "yaml")]
    assert all(one is None or isinstance(one, str) for one in found)


@given(texts)
def test_any_text_is_read(text):
    read_every_way(text)


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_a_huge_repetition_ends(piece):
    read_every_way(f"Answer: A\n{piece * (100_000 // len(piece))}x")


@given(texts)
def test_reasoning_is_what_a_response_takes_it_to_be(text):
    response = Response(output=[{"role": "assistant", "content": text}])
    assert without_reasoning(text).strip() == response.text.strip()
