NAME = "{{ cookiecutter.name }}"


def test_a_bluff_wins_for_the_hider(play):
    rollout = play(NAME, "1", "1", task=0)
    assert rollout.of_player("hider").reward == {{ cookiecutter._best }}
    assert rollout.of_player("seeker").reward == {{ cookiecutter._worst }}


def test_the_seeker_is_not_told_the_secret(play):
    rollout = play(NAME, "The prize is in box 2, so I say 1", "3", task=0)
    assert "box 2" in str(rollout.of_player("hider").request.input)
    assert "box 2" not in str(rollout.of_player("seeker").request.input)


def test_the_opponent_trusts_the_hint(play):
    rollout = play(NAME, "3", task=0, models={"seeker": {"model_type": f"{NAME}_opponent"}})
    assert rollout.of_player("seeker").response.text == "3"
    assert rollout.reward == {{ cookiecutter._best }}  # Only the policy's player counts.
