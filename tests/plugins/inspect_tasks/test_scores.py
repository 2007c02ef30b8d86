"""What needs no Inspect: turning scores into a reward, and listing tasks from their source."""

import math

import pytest

from gym_core import GymError, Unavailable
from gym_plugins.hosts.inspect_tasks.environment import verdict_of
from gym_plugins.hosts.inspect_tasks.listing import installed_tasks


def score(value, reason=None):
    return {"value": value, "reason": reason, "explanation": None}


@pytest.mark.parametrize(
    ("value", "reward"), [("C", 1), ("P", 0.5), ("I", 0), ("N", 0), ("Yes", 1), (False, 0), ("0.25", 0.25), (-3, -3)]
)
def test_a_value_is_read_as_inspect_reads_it(value, reward):
    assert verdict_of({"s": score(value)}, None, {"s": []}).reward == reward


@pytest.mark.parametrize("value", [math.nan, math.inf, "nan", "B", [1, 0], {"a": None}, {}])
@pytest.mark.parametrize("reason", [None, "grader_failed"])
def test_a_value_that_is_no_number_is_a_failure(value, reason):
    with pytest.raises(Unavailable, match="no reward"):
        verdict_of({"s": score(value, reason)}, None, {"s": []})


def test_another_scorer_never_stands_in_for_one_that_gave_no_score():
    with pytest.raises(Unavailable, match="no score 'first'"):
        verdict_of({"second": score("C")}, None, {"first": [], "second": []})


def test_an_unscored_sample_stays_in_the_mean_if_the_model_is_to_blame():
    blamed = verdict_of({"s": score(math.nan, "invalid_response_format")}, None, {"s": []})
    assert (blamed.reward, blamed.masked) == (0, False)
    assert verdict_of({"s": score(math.nan, "excluded")}, None, {"s": []}).masked


def test_the_reward_in_a_dict_is_the_chosen_key_or_the_first_with_metrics():
    scores = {"s": score({"a": "I", "b": "C", "c": math.nan}), "t": score(0.5)}
    verdict = verdict_of(scores, None, {"s": ["b", "a"], "t": []})
    assert (verdict.reward, verdict.details["score"]) == (1, "s.b")
    assert verdict.components == {"s.a": 0, "s.b": 1, "t": 0.5}
    assert [verdict_of(scores, wanted, {"s": ["*"], "t": []}).reward for wanted in ("s", "s.b", "t")] == [0, 1, 0.5]
    with pytest.raises(GymError, match=r"reward=s\.KEY, where KEY is one of: a, b, c"):
        verdict_of(scores, None, {"s": [], "t": []})
    with pytest.raises(Unavailable, match=r"no score 's\.d'. It has: s\.a"):
        verdict_of(scores, "s.d", {"s": [], "t": []})


def test_a_task_without_a_scorer_is_refused_unless_its_solver_scores():
    assert verdict_of({"own": score("C")}, None, {}).reward == 1
    with pytest.raises(GymError, match="has no scorer"):
        verdict_of({}, None, {})


def test_tasks_are_listed_without_running_their_packages(write, tmp_path):
    for package in ("one", "two"):
        write({f"{package}-1.dist-info/entry_points.txt": f"[inspect_ai]\n{package} = {package}._registry"})
        write({f"{package}/both.py": "raise SystemExit\n@task\ndef both(): ..."})
    write(
        {
            "one/quiz/eval.yaml": "title: A quiz",
            "one/quiz/tasks.py": "@task(name='renamed')\ndef quiz(): ...\n@task_source\ndef other(): ...",
            "one/broken.py": "@task\ndef (",
            "two/more.py": "@inspect_ai.task()\ndef more():\n    'Says more.'",
            "one/_registry.py": "from . import both, broken\nfrom .quiz.tasks import quiz\nimport unrelated.jobs",
            "two/_registry.py": "import two.both\ntry:\n    from two.more import *\nexcept ImportError: ...",
            "two/unregistered.py": "@task\ndef unregistered(): ...",
            "unrelated/jobs.py": "@task\ndef job(): ...",
        }
    )
    tasks = installed_tasks(tmp_path)
    assert tasks.keys() == {"one/both", "two/both", "renamed", "more"}
    assert (tasks["renamed"], tasks["more"]) == ("A quiz", "Says more.")
