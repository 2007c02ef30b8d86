import pytest
from hypothesis import given, strategies as st

from gym_core.answers import extract_boxed, extract_tag


def test_reported_faults(cases):
    for case in cases("answer_tag"):
        assert extract_tag(case["model_text"]) == case["expected"], case["id"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("<answer>a</answer> no, <ANSWER>\n b\nc </Answer>", "b\nc"),
        ("I use <answer> tags: <answer>a < b</answer>", "a < b"),
        ("<answer>a</answer> in <answer></answer> tags", "a"),
        ("<answer>a", None),
        ("<answers>a</answers>", None),
        ("<answer>a</answer></think>Unsure.", None),
        ("<think><answer>a</answer>", None),
    ],
)
def test_tags(text, found):
    assert extract_tag(text) == found


def test_a_tag_is_no_pattern():
    assert extract_tag("<a.b>1</a.b><axb>2</axb>", "a.b") == "1"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (r"\boxed{1} then \boxed {\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\fbox{\{1\right.}", r"\{1\right."),
        (r"\boxed{1}, in \boxed{} as asked, \boxed{2", "1"),
        (r"<think>\boxed{1}</think>2", None),
    ],
)
def test_boxes(text, found):
    assert extract_boxed(text) == found


@given(st.recursive(st.text("ab1", min_size=1), lambda inner: st.builds("{}{{{}}}".format, inner, inner)))
def test_what_is_delimited_comes_back(content):
    assert extract_boxed(rf"}} \boxed{{{content}}} {{") == extract_tag(f"<answer>{content}</answer>") == content
