import itertools
import math
import statistics
from collections import Counter

import numpy
import pytest
from hypothesis import given, strategies as st

from gym_core.results.passk import majority_at, pass_at
from gym_core.results.stats import Sample, clustered_mean, t_bound
from gym_core.results.table import NO_ANSWER

numbers = st.integers(-(10**6), 10**6).map(lambda n: n / 1000)


@given(st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=9))
def test_pass_at_k_is_the_share_of_draws_that_hold_a_pass(scores):
    draws = (itertools.combinations(scores, k) for k in range(1, len(scores) + 1))
    assert list(pass_at(scores)) == pytest.approx([statistics.mean(map(max, some)) for some in draws])


def test_pass_at_k_holds_for_thousands_of_repeats():
    assert list(pass_at([1] * 3 + [0] * 4997))[999] == pytest.approx(1 - math.comb(4997, 1000) / math.comb(5000, 1000))


def test_pass_at_k_of_other_scores_is_the_best_so_far():
    assert list(pass_at([0.2, -1, 0.7, 0])) == [0.2, 0.2, 0.7, 0.7]


@given(st.lists(st.tuples(st.sampled_from([NO_ANSWER, 1, 2, 3]), st.sampled_from([0, 0.5, 1])), min_size=1))
def test_majority_at_k_is_the_score_of_the_commonest_vote(votes):
    expected = []
    for k in range(1, len(votes) + 1):
        counts = Counter(vote for vote in votes[:k] if vote[0] != NO_ANSWER)
        expected.append(statistics.mean([vote[1] for vote in counts if counts[vote] == max(counts.values())] or [0]))
    answers, scores = zip(*votes, strict=True)
    assert list(majority_at(scores, answers)) == pytest.approx(expected)


def test_t_quantiles_equal_scipys():
    from scipy import stats

    degrees = [*range(1, 320), 1000, 10**6]
    assert [t_bound(0.05, one) for one in degrees] == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-9)


@given(st.lists(numbers, min_size=2, max_size=40))
def test_a_sample_is_described_as_scipy_would(values):
    from scipy import stats

    sample = Sample(values)
    margin = stats.t.ppf(0.975, len(values) - 1) * numpy.std(values, ddof=1) / math.sqrt(len(values))
    assert sample.std == pytest.approx(statistics.stdev(values), abs=1e-9)
    assert sample.interval() == pytest.approx(numpy.mean(values) + numpy.array([-margin, margin]), abs=1e-6)
    assert list(map(sample.quantile, (0.25, 0.5, 0.75))) == pytest.approx(numpy.percentile(values, (25, 50, 75)))


@given(st.lists(st.lists(numbers, min_size=1, max_size=5), min_size=2, max_size=20))
def test_the_clustered_error_is_the_sandwich_estimate(tasks):
    from scipy import stats

    rewards = numpy.concatenate(tasks)
    residuals = numpy.array([sum(numpy.array(task) - rewards.mean()) for task in tasks])
    error = math.sqrt(len(tasks) / (len(tasks) - 1) * residuals @ residuals) / len(rewards)
    margin = stats.t.ppf(0.975, len(tasks) - 1) * error
    estimate = clustered_mean(list(map(sum, tasks)), list(map(len, tasks)), binary=False)
    assert estimate.interval == pytest.approx((rewards.mean() - margin, rewards.mean() + margin), abs=1e-6)


@given(st.lists(st.sampled_from([0, 1]), min_size=2, max_size=60), st.integers(1, 8))
def test_passes_get_wilsons_interval_which_identical_repeats_do_not_narrow(passes, repeats):
    from scipy import stats

    wilson = stats.binomtest(sum(passes), len(passes)).proportion_ci(method="wilson")
    estimate = clustered_mean([one * repeats for one in passes], [repeats] * len(passes), binary=True)
    assert estimate.interval == pytest.approx(tuple(wilson), abs=1e-9)


def test_one_task_gives_no_interval():
    assert clustered_mean([3], [8], binary=True).interval is None


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("tasks", "fewest", "most"), [(60, 1, 1), (200, 1, 1), (30, 4, 4), (30, 32, 32), (60, 1, 8)])
def test_the_interval_covers_the_true_mean_95_times_in_100(binary, tasks, fewest, most):
    random, trials, covered = numpy.random.default_rng(0), 3000, 0
    for _ in range(trials):
        chances, counts = random.beta(0.6, 1.4, tasks), random.integers(fewest, most + 1, tasks)
        sums = random.binomial(counts, chances) if binary else random.normal(counts * chances, 0.2 * counts**0.5)
        low, high = clustered_mean(sums.tolist(), counts.tolist(), binary).interval
        covered += low <= 0.3 <= high
    assert 0.93 <= covered / trials <= 0.97


def test_the_standard_error_of_very_many_tasks():
    tasks = 150_000
    estimate = clustered_mean([0.0, 1.0] * (tasks // 2), [1] * tasks, binary=True)
    assert estimate.error == pytest.approx(0.5 / (tasks - 1) ** 0.5)
