"""pass^k, against a count over every choice of k rollouts."""

import itertools
import json
import statistics

import pytest
from hypothesis import given, settings, strategies as st

from gym_core import Environment, Metrics, current_episode, evaluate
from gym_core.results.passk import all_pass_at
from gym_core.testing import ScriptedModel


def counted(scores, k):
    return statistics.fmean(all(one == 1 for one in chosen) for chosen in itertools.combinations(scores, k))


@settings(derandomize=True)
@given(st.lists(st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=8))
def test_the_formula_is_the_share_of_choices_that_all_pass(scores):
    assert list(all_pass_at(scores)) == pytest.approx([counted(scores, k + 1) for k in range(len(scores))])


class Listed(Environment):
    metrics = Metrics(key=("pass^{k}/accuracy",))

    def verify(self, task, response):
        return task.rewards[current_episode().rollout_index]


def test_a_run_reports_it_and_a_failed_rollout_is_no_fail():
    rewards = [[1, 1, 1, 1], [1, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, None]]
    rows = [{"input": str(number), "rewards": one} for number, one in enumerate(rewards)]
    summary = evaluate(environment=Listed, model=ScriptedModel("."), input=rows, num_repeats=4)
    assert summary.environments["Listed"].all_pass_at_k == pytest.approx({1: 2.75 / 4, 2: 2.5 / 4, 4: 1 / 3})
    (entry,) = json.loads(summary.metrics_file.read_bytes())
    assert entry["agent_metrics"]["pass^3/accuracy"] == pytest.approx(100 * 2.25 / 4)
    assert entry["key_metrics"]["pass^4/accuracy"] == pytest.approx(100 / 3)
