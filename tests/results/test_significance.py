import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given, strategies as st

from gym_core.results.compare.significance import holm, paired_difference, welch_interval
from gym_core.results.stats import coin_tails, t_bound, t_tails

TRIALS = 2000


@given(st.floats(-60, 60), st.floats(1, 300_000))
def test_tails_of_t_equal_scipys(statistic, degrees):
    from scipy import stats

    assert t_tails(statistic, degrees) == pytest.approx(2 * stats.t.sf(abs(statistic), degrees), rel=1e-7, abs=1e-300)


@given(st.floats(1e-6, 0.9), st.floats(1, 300_000))
def test_bounds_of_t_equal_scipys(tails, degrees):
    from scipy import stats

    assert t_bound(tails, degrees) == pytest.approx(stats.t.isf(tails / 2, degrees), rel=1e-7)


def test_tails_of_a_coin_equal_counting():
    for heads, tails in itertools.product(range(25), repeat=2):
        tosses = heads + tails
        ways = sum(math.comb(tosses, up) for up in range(tosses + 1) if abs(2 * up - tosses) >= abs(heads - tails))
        assert coin_tails(heads, tails) == pytest.approx(ways / 2**tosses, rel=1e-11)


@given(st.integers(0, 50_000), st.integers(1, 400))
def test_tails_of_a_coin_equal_scipys(heads, lead):
    from scipy import stats

    expected = stats.binomtest(heads, 2 * heads + lead).pvalue
    assert coin_tails(heads, heads + lead) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_means_get_scipys_paired_t_test(seed):
    from scipy import stats

    rng = random.Random(seed)
    old = [rng.random() for _ in range(rng.choice([20, 80, 1000]))]
    new = [one + rng.gauss(0.02, 0.3) for one in old]
    expected = stats.ttest_rel(new, old)
    found = paired_difference([b - a for a, b in zip(old, new, strict=True)], binary=False)
    assert found.p_value == pytest.approx(expected.pvalue, rel=1e-8)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), rel=1e-8)
    welch = stats.ttest_ind(new[:7], old[:3], equal_var=False).confidence_interval()
    assert welch_interval(old[:3], new[:7]) == pytest.approx(tuple(welch), rel=1e-8)


@pytest.mark.parametrize(("up", "down", "tasks"), [(16, 2, 50), (3, 9, 100), (0, 5, 30), (1, 1, 4), (300, 240, 5000)])
def test_flips_get_mcnemars_test_and_the_ends_of_the_score_interval(up, down, tasks):
    from scipy import optimize, stats

    found = paired_difference([1] * up + [-1] * down + [0] * (tasks - up - down), binary=True)
    assert found.p_value == pytest.approx(stats.binomtest(up, up + down).pvalue)
    for end in found.interval:

        def surprise(share, end=end):
            chances = [share + end, share, 1 - 2 * share - end]
            return -sum(n * math.log(p) for n, p in zip([up, down, tasks - up - down], chances, strict=True) if n)

        bounds = (max(0, -end), (1 - end) / 2)
        share = optimize.minimize_scalar(surprise, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
        score = (up - down - tasks * end) / math.sqrt(tasks * (2 * share + end - end**2))
        assert abs(score) == pytest.approx(stats.norm.isf(0.025), rel=1e-5)


def test_agreement_among_few_tasks_proves_nothing():
    same = paired_difference([0] * 20, binary=True)
    assert (same.p_value, same.interval) == (1, pytest.approx((-0.1611, 0.1611), abs=1e-4))
    assert paired_difference([-1] * 5, binary=True).p_value == pytest.approx(1 / 16)
    assert paired_difference([0.31, 0.3, 0.3], binary=False).p_value == pytest.approx(1 / 4)
    steady = paired_difference([0.1] * 12, binary=False)
    assert (steady.p_value, steady.interval, steady.detectable) == (pytest.approx(2**-11), None, None)
    assert paired_difference([0.4], binary=False).p_value == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_equals_closed_testing(p_values):
    places = range(len(p_values))
    groups = [group for size in places for group in itertools.combinations(places, size + 1)]
    bonferroni = {group: min(1, len(group) * min(p_values[at] for at in group)) for group in groups}
    assert holm(p_values) == pytest.approx([max(p for group, p in bonferroni.items() if at in group) for at in places])


def simulate(rng, binary, tasks, repeats, gain):
    """Each trial's differences. Tasks differ in difficulty, and each model has strengths of its own."""
    from scipy import stats

    def chances(shape, gain):
        return 1 / (1 + np.exp(-(difficulty + gain + rng.normal(0, 0.7, shape))))

    def means(chance, count):
        if binary:
            return rng.binomial(count, chance) / count
        return np.mean([rng.beta(4 * chance, 4 * (1 - chance)) for _ in range(count)], axis=0)

    difficulty = rng.normal(0, 1.5, shape := (TRIALS, tasks))
    differences = means(chances(shape, gain), repeats[1]) - means(chances(shape, 0), repeats[0])
    truth = stats.norm(gain, math.hypot(1.5, 0.7)).expect(lambda x: (1 + math.tanh(x / 2)) / 2) - 0.5
    return differences.tolist(), truth


@pytest.mark.parametrize("repeats", [(1, 1), (4, 4), (1, 8)], ids=str)
@pytest.mark.parametrize("tasks", [12, *(pytest.param(many, marks=pytest.mark.full) for many in (40, 500))])
@pytest.mark.parametrize("binary", [True, False])
def test_intervals_cover_and_equal_models_are_seldom_called_different(binary, tasks, repeats):
    rng = np.random.default_rng([binary, tasks, *repeats])
    covered = alarms = 0
    for gain in (0, 0.5):
        trials, truth = simulate(rng, binary, tasks, repeats, gain)
        for differences in trials:
            found = paired_difference(differences, binary)
            covered += bool(found.interval) and found.interval[0] <= truth <= found.interval[1]
            alarms += not gain and found.p_value < 0.05
    print(f"{binary=} {tasks=} {repeats=}: {covered / (2 * TRIALS):.1%} covered, {alarms / TRIALS:.1%} false alarms")
    assert 0.93 <= covered / (2 * TRIALS) <= 0.97
    assert alarms / TRIALS <= 0.06


def test_five_equal_candidates_raise_no_more_alarms_than_one():
    rng = np.random.default_rng(5)
    rewards = rng.binomial(4, rng.random((TRIALS, 1, 30)), (TRIALS, 6, 30)) / 4
    trials = (rewards[:, 1:] - rewards[:, :1]).tolist()
    p_values = [[paired_difference(one, True).p_value for one in trial] for trial in trials]
    assert sum(min(trial) < 0.05 for trial in p_values) / TRIALS > 0.12
    assert sum(min(holm(trial)) < 0.05 for trial in p_values) / TRIALS <= 0.06


@pytest.mark.parametrize("tests", [1, 4])
def test_the_detectable_difference_is_found_four_times_in_five(tests):
    rng = np.random.default_rng(tests)
    noise = rng.normal(0, 0.3, 60)
    size = paired_difference(noise.tolist(), False, tests).detectable
    shifted = rng.normal(size, noise.std(ddof=1), (1000, 60)).tolist()
    assert 760 <= sum(paired_difference(one, False).p_value * tests < 0.05 for one in shifted) <= 840

    size = paired_difference([1, -1] * 40 + [0] * 320, True, tests).detectable
    flips = rng.choice([1, -1, 0], (1000, 400), p=[0.1 + size / 2, 0.1 - size / 2, 0.8]).tolist()
    assert 760 <= sum(paired_difference(one, True).p_value * tests < 0.05 for one in flips) <= 840
