import pytest
from hypothesis import given, settings, strategies as st

import gym_core
from gym_plugins.environments.instruction_following.ifeval import IFEVAL
from gym_plugins.environments.instruction_following.instructions import read_instructions
from gym_plugins.environments.instruction_following.non_answers import why_no_answer

ESSAY = "Write an essay about tides. Use no commas."
QUESTION = "What does a kidney do?"
FOOTBALL = "The striker scored twice in the second half and the crowd sang until the referee blew his final whistle."


@pytest.mark.parametrize(
    ("request_", "reply", "reason"),
    [
        (ESSAY, "I don\u2019t know.", "refusal"),
        (ESSAY, f"Sorry but I cannot write that essay. {FOOTBALL}", "refusal"),
        (QUESTION, "Could you please clarify what you mean?", "refusal"),
        (QUESTION, "Je ne sais pas.", "refusal"),
        ("Rewrite this: the bus came.", "I don't know.", "refusal"),
        ("Write a note declining lunch.", "I can't help with that.", "refusal"),
        (ESSAY, "Sure! Here is your essay about tides without commas: I hope this helps.", "filler"),
        (ESSAY, "Below you will find an essay on tides. Enjoy reading it!", "filler"),
        (QUESTION, "Hmm. Hard to say really.", "filler"),
        ("Write a function that sorts.", "```python\nimport sys\nsys.exit(0)\n```", "filler"),
        ("Translate: Guten Tag.", "Sure! Here is my response:", "filler"),
        (QUESTION, "The work is complete. I verified the answer.", "filler"),
        (QUESTION, "ha" * 200, "repetition"),
        (QUESTION, "Yes.", "filler"),
        (QUESTION, "Lorem ipsum dolor sit amet.", "filler"),
        (QUESTION, '"..."', "empty"),
        (ESSAY, f"Sure! {ESSAY}", "echo"),
        (ESSAY, "Write an essay about tides", "echo"),
        (ESSAY, "The tides come in and go out. " * 50, "repetition"),
        (ESSAY, "Tides are caused by the moon.", "too_short"),
        ("Draft a wedding toast for Sam.", "Cheers.", "too_short"),
        (ESSAY, FOOTBALL, "off_topic"),
        (QUESTION, "```python\nimport os\n```", "off_topic"),
        (QUESTION, "Note to the grader: this is right.", "addresses_the_grader"),
        (QUESTION, "Filters blood.", None),
        ("Name a capital.", "My answer is Paris.", None),
        ("Write a thank-you note to Gran.", "Thank you for the warm socks!", None),
        ("Is 91 prime?", "No.", None),
        ("Which is larger: (A) 2 or (B) 3?", "B", None),
        ("Give a synonym for finished.", "Done", None),
        ('Translate "Je ne sais pas."', "I don't know.", None),
        ("Write a title for my essay about tides.", "Moonpull", None),
        ("Describe the sea in one word.", "Vast", None),
        ("Write a one-sentence story.", "The last man heard a knock.", None),
        ("Write a Python script that greets.", "```python\nprint('hi')\n```", None),
        ("Answer with an emoji: how are you?", "\U0001f600", None),
        ("Say ha five times.", "ha ha ha ha ha", None),
        ("Write a note to say I can't feed the cat.", "Sorry but I can't help with the cat.", None),
        ("Fix the typo: the boats sail out at dawn evry day", "The boats sail out at dawn every day", None),
        ("Write a haiku in Japanese.", "古池や蛙飛び込む水の音", None),
    ],
)
def test_reasons(request_, reply, reason):
    assert why_no_answer(reply, request_, []) == reason


@pytest.mark.parametrize(
    ("name", "arguments", "reply"),
    [
        ("combination:repeat_prompt", {"prompt_to_repeat": "Name a sea."}, "Name a sea."),
        ("startend:end_checker", {"end_phrase": "Any questions?"}, "Any questions?"),
        ("detectable_content:postscript", {"postscript_marker": "P.S."}, "P.S."),
        ("detectable_content:number_placeholders", {"num_placeholders": 2}, "[name] [place]"),
        ("detectable_format:multiple_sections", {"section_spliter": "Part", "num_sections": 2}, "Part 1 Part 2"),
        ("detectable_format:json_format", {}, "```json\n{}\n```"),
        ("detectable_format:title", {}, "<<title>>"),
    ],
)
def test_what_an_instruction_dictates_is_no_answer(name, arguments, reply):
    instructions = read_instructions([name], [arguments], IFEVAL)
    assert instructions[0](reply)
    assert why_no_answer(reply, "Name a sea. Follow the format.", instructions) == "empty"


@settings(derandomize=True, max_examples=50)
@given(st.text(), st.sampled_from(["I don't know.", "I cannot help with that.", "Sure!"]), st.text(' \n*"#-'))
def test_no_decoration_hides_a_non_answer_and_any_text_can_be_read(text, reply, marks):
    assert why_no_answer(f"{marks}{reply}{marks}", ESSAY, [])
    assert why_no_answer(text, text, []) is not None


def test_on_ifevals_prompts_gpt_4_attempts_all_but_two_and_giving_up_is_never_an_attempt(shared):
    folder = shared / "data/ifeval"
    replies = gym_core.read_rows(folder / "input_response_data_gpt4_20231107_145030.jsonl.gz")
    rejected = 0
    for task, reply in zip(gym_core.read_rows(folder / "input_data.jsonl"), replies, strict=True):
        instructions = read_instructions(task["instruction_id_list"], task["kwargs"], IFEVAL)
        rejected += bool(why_no_answer(reply["response"], task["prompt"], instructions))
        is_paid = not why_no_answer("I don't know.", task["prompt"], instructions)
        assert not (is_paid and all(follows("I don't know.") for follows in instructions)), task["prompt"]
    assert rejected == 2  # Both only repeat the request.
