import json

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core import GymError
from gym_plugins.environments.multiple_choice.mcqa_rules import by_mode

ROW = {"input": "Fruit?", "options": [{"A": "Leek"}, {"B": "Red  plum"}, {"C": None}], "expected_answer": " b"}
STRICT, BOXED, COLON, MD = MODES = (
    "strict_single_letter_boxed",
    "lenient_boxed",
    "lenient_answer_colon",
    "lenient_answer_colon_md",
)


@pytest.mark.parametrize(
    ("mode", "text", "letter"),
    [
        (STRICT, r"\boxed{A} \boxed{\text{ \text{[B]} }}", "B"),
        (STRICT, r"\boxed{B: or A}", "B"),
        (STRICT, r"\boxed{b}", None),
        (STRICT, r"\boxed{C}", None),
        (STRICT, r"\boxed{B} \boxed{", None),
        (STRICT, r"\boxed{red plum}", None),
        (BOXED, r"\boxed{not a red plum}", "B"),
        (BOXED, r"\boxed{leek or red plum}", None),
        (COLON, "ANSWER : a\nAnswer: B", "A"),
        (COLON, r"Answer: \text{red plum}", "B"),
        (COLON, "Answer: B.", None),
        (MD, "Answer: A\n**Answer:** b because", "B"),
        (MD, "Answer: A\nAnswer: A or B", "A"),
        (MD, "Answer: surely B.", "B"),
        (MD, "Answer: \u0628", "B"),
        (MD, r"\boxed{B}", None),
    ],
)
def test_modes(play, mode, text, letter):
    rollout = play("mcqa", text, task=ROW, environment_options={"grading_mode": mode})
    assert rollout.verdict.details == {"expected_answer": "B", "extracted_answer": letter}
    assert rollout.reward == (letter == "B")


@pytest.mark.parametrize(
    ("template", "text", "letter"),
    [
        ({"output_regex": r"pick (\w)"}, "Pick a. PICK z. Answer: B", "Z"),
        ({"output_regex": ["<<(.*)>>", "= (.*)"]}, "= red plum", "B"),
        ({"output_regex": "<<(.*)>>"}, "Answer: B", "B"),
        ({"answer_prefix": "Svar:"}, "Answer: A\nsvar: B", "B"),
        ({"answer_prefix": "Svar:"}, r"\boxed{B}", "B"),
    ],
)
def test_templates(play, template, text, letter):
    row = ROW | {"template_metadata": template}
    rollout = play("mcqa", text, task=row, environment_options={"grading_mode": MD})
    assert rollout.verdict.details["extracted_answer"] == letter


@pytest.mark.parametrize(
    "fields",
    [
        {"expected_answer": "C"},
        {"expected_answer": " "},
        {"grading_mode": MD},
        {"template_metadata": {"output_regex": "("}},
        {"template_metadata": {"output_regex": "(a)(b)"}},
    ],
)
def test_an_ungradable_row_is_refused(play, fields):
    with pytest.raises(GymError):
        play("mcqa", "B", task=ROW | fields)


@given(st.lists(st.sampled_from([r"\boxed{", r"\text{", "}", "Answer:", *"AB \n/\ud800"])).map("".join))
def test_any_text_gives_an_option_or_nothing(text):
    assert {by_mode(mode, text, {"A": "leek", "B": "plum"}, "A") for mode in MODES} <= {"A", "B", None}


def test_nemo_gyms_recorded_run_is_reproduced(shared):
    folder = shared / "nemo-gym/recorded/mcqa"
    summary, changed = replayed(folder / "input.jsonl", folder / "rollouts.jsonl", num_repeats=2)
    assert changed == []
    (ours,), (theirs,) = (
        json.loads(path.read_text()) for path in (summary.metrics_file, folder / "rollouts_aggregate_metrics.json")
    )
    assert ours["key_metrics"] == theirs["key_metrics"]
    assert list(missing(theirs, ours)) == []


@pytest.mark.full
@pytest.mark.parametrize(("suffix", "changed"), [("", [((0, ""), (1, "C"))]), ("_with_template_metadata", [])])
def test_the_wheels_examples_get_their_rewards(nemo_gym_wheel, suffix, changed):
    """One recording has no answer for a box with "C: text", which the wheel's own rule reads as C."""
    folder = nemo_gym_wheel / "resources_servers/mcqa/data"
    assert replayed(folder / f"example{suffix}.jsonl", folder / f"example_rollouts{suffix}.jsonl")[1] == changed


def replayed(tasks, recording, **settings):
    summary = gym_core.evaluate(
        resources_server="mcqa", input=tasks, model_type="replay", model=str(recording), **settings
    )
    ours, theirs = (
        sorted(
            (row["responses_create_params"]["input"][-1]["content"], row["reward"], row["extracted_answer"] or "")
            for row in gym_core.read_rows(path)
        )
        for path in (summary.output, recording)
    )
    return summary, [(old[1:], new[1:]) for old, new in zip(theirs, ours, strict=True) if old != new]


def missing(theirs, ours, path=""):
    """The places where their file has something that ours lacks or has otherwise."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            yield from missing(value, ours.get(key, "absent"), f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for place, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from missing(*pair, f"{path}[{place}]")
    elif ours != pytest.approx(theirs):
        yield path, theirs, ours
