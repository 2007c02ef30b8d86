import pytest

NAME = "{{ cookiecutter.name }}"
TASK = {"input": "What is 2 + 2?", "answer": "4"}


def test_a_plain_answer_costs_nothing(play):
    rollout = play("math", "The answer is 4", task=TASK, reward=NAME)
    assert rollout.verdict.parts[NAME] == 0
    assert rollout.reward == 1


def test_repeating_lowers_the_total_and_not_the_accuracy(play):
    options = {NAME: {"words": 1, "weight": 0.2}}
    rollout = play("math", "The answer is 4\nThe answer is 4", task=TASK, reward=NAME, rewards=options)
    assert rollout.verdict.parts[NAME] == -0.5
    assert rollout.verify_reward == 1
    assert rollout.reward == pytest.approx(0.9)
