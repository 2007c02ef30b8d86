import pytest

from gym_core import Response
from gym_core.gateway.chat_completions import from_chat_completion

MARKS = [
    ("<think>", "</think>"),
    ("<THINK>", "</THINK>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel>thought\n", "<channel|>"),
]


@pytest.mark.parametrize(("opening", "closing"), MARKS)
def test_each_models_marks_set_reasoning_apart(opening, closing):
    for text, answer in ((f"{opening}42?{closing}\n7", "7"), (f"42?{closing}7", "7"), (f"{opening}42?", "")):
        response = Response.of(text)
        assert (response.reasoning, response.text) == ("42?", answer)
    assert Response.of(f"Start with {opening} and go on.").text == f"Start with {opening} and go on."


@pytest.mark.parametrize("name", ["thought", "thinking"])
def test_an_element_is_reasoning_only_where_it_opens_the_reply(name):
    assert Response.of(f"<{name}>42?</{name}>7").text == "7"
    assert Response.of(f"<{name}>42?").text == ""
    document = f"<note><{name}>42?</{name}></note>"
    assert Response.of(document).text == document


def test_gemmas_marks_stay_in_the_conversation_for_its_template():
    said = "<|channel>thought\n42?<channel|>7"
    reply = from_chat_completion({"choices": [{"message": {"content": said}, "finish_reason": "stop"}]})
    assert [item["content"][0]["text"] for item in reply.output] == [said]


@pytest.mark.parametrize(
    "said",
    [
        "Okay, so we need a count. The answer is 58. That uses one condition, and the second",
        "We are given n. That makes \\boxed{58}. Wait, the second condition",
        "It comes to 58. But I have not used the",
        "嗯 答案是 58",
    ],
)
def test_thinking_aloud_that_is_cut_off_is_no_answer(said):
    cut_off = Response.of(said, incomplete="max_output_tokens")
    assert (cut_off.reasoning, cut_off.text) == (said, "")
    assert Response.of(said).text == cut_off.as_finished().text == said
    assert Response.of(said, incomplete="max_steps").text == said
    assert Response.of(said, reasoning="Count.", incomplete="max_output_tokens").text == said
    assert Response.of(f"Count.</think>{said}", incomplete="max_output_tokens").text == said


@pytest.mark.parametrize("said", ["B", "So it is \\boxed{58}.\n\nQuestion: A van holds 8 crates. How"])
def test_an_answer_that_is_cut_off_afterwards_stands(said):
    assert Response.of(said, incomplete="max_output_tokens").text == said


def test_an_end_token_is_no_part_of_the_answer():
    for token in ("<|im_end|>", "<|im_end|>\n<|endoftext|>", "<turn|>", "</s>"):
        assert Response.of(f"Paris{token}").text == "Paris"
    assert Response.of("<s>Lyon</s>").text == "<s>Lyon</s>"
