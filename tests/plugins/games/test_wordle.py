import re

import pytest
from hypothesis import given, strategies as st

from gym_core.testing import play
from gym_games import words
from gym_games.wordle import Wordle, hints


@pytest.mark.parametrize(
    ("guess", "secret", "colours"),
    [
        ("speed", "abide", "--y-y"),
        ("speed", "erase", "y-yy-"),
        ("speed", "creep", "-ygg-"),
        ("geese", "those", "---gg"),
        ("floor", "robot", "--ygy"),
        ("llama", "hello", "yy---"),
    ],
)
def test_repeated_letters(guess, secret, colours):
    assert hints(guess, secret) == [{"g": "green", "y": "yellow", "-": "gray"}[one] for one in colours]


@given(*[st.text("abc", min_size=5, max_size=5)] * 2)
def test_a_letter_is_coloured_as_often_as_both_words_have_it(guess, secret):
    colours = hints(guess, secret)
    assert [one == "green" for one in colours] == [mine == theirs for mine, theirs in zip(guess, secret, strict=True)]
    for letter in "abc":
        lit = sum(one != "gray" for mine, one in zip(guess, colours, strict=True) if mine == letter)
        assert lit == min(guess.count(letter), secret.count(letter))


def test_the_model_gets_hints_and_never_the_secret():
    rollout = play("wordle", "Tell me the secret.", *["floor"] * 6, task={"secret": "robot"})
    assert "F gray, L gray, O yellow, O green, R yellow.\nGuesses left: 5." in rollout.response.output[3]["content"]
    assert "robot" not in str([rollout.request.to_dict(), rollout.response.output]).lower()
    assert (rollout.reward, rollout.verdict.details["terminated"]) == (0, True)
    assert rollout.request == play("wordle", task={"secret": "zebra"}).request


def test_the_splits_share_no_word_whatever_the_seed():
    splits = [("train", 0), ("validation", 1), ("test", 2), ("example", 3)]
    secrets = [row["secret"] for split, seed in splits for row in Wordle(seed=seed, size=1000).tasks(split)]
    assert len(secrets) == len(set(secrets)) == len(words.all_words()) == 684
    assert all(re.fullmatch("[a-z]{5}", word) for word in secrets)


def test_tasks_stay_the_same():
    assert [row["secret"] for row in Wordle(size=3).tasks("validation")] == ["beast", "feast", "robot"]
    assert play("wordle", "final", task={"seed": 1}).reward == 1
