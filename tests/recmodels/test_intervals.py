"""Standard errors and intervals, against theory."""

import numpy as np
import pytest

from tailwise.recmodels.evaluation.intervals import BUCKETS, Estimate, Means, ratio_of, written


def mean_of(values, shards=3):
    parts = []
    for users in np.array_split(np.arange(len(values)), shards):
        parts.append(Means.empty())
        parts[-1].count(users, values[users], np.ones(len(users)))
    return sum(parts[1:], parts[0])[0]


def test_the_standard_error_is_of_each_users_change():
    before, after = np.random.default_rng(0).random((2, 30))
    assert (mean_of(after) - mean_of(before)).error == pytest.approx((after - before).std(ddof=1) / 30**0.5)


@pytest.mark.parametrize("users", [500, 50_000])
def test_a_relative_change_is_paired_and_as_wide_as_theory_says_even_once_stored(users):
    rng = np.random.default_rng(1)
    before = rng.exponential(1, users)
    after = 1.1 * before + rng.normal(0, 0.1, users)
    fresh = [mean_of(after), mean_of(before)]
    stored = [Estimate.from_stored(each.value, each.stored_influence()) for each in fresh]
    for (own, base), buckets in ((fresh, min(users, BUCKETS)), (stored, 128)):
        noise = (2 * buckets) ** -0.5  # of a standard error that is taken from so many
        change = own.change_from(base)
        assert change["value"] == pytest.approx(after.sum() / before.sum() - 1)
        assert change["high"] - change["low"] == pytest.approx(2 * 1.96 * 0.1 / users**0.5, rel=3 * noise)


def test_intervals_of_rare_weighted_hits_cover_the_truth():
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(1000):
        weights = rng.exponential(1, 1000)
        base, own = (ratio_of(weights * (rng.random(1000) < chance), weights) for chance in (0.05, 0.06))
        found = (own - base).interval(), own.change_from(base)
        covered += [each["low"] < truth < each["high"] for each, truth in zip(found, (0.01, 0.2), strict=True)]
    assert covered == pytest.approx([950, 950], abs=20)


def test_seeds_are_averaged_by_user_and_several_comparisons_widen_an_interval():
    seeds = np.random.default_rng(0).random((3, 100))
    mean = Estimate.mean([mean_of(seed) for seed in seeds])
    assert mean.interval() == pytest.approx(mean_of(seeds.mean(0)).interval())
    assert (mean.interval(comparisons=5)["high"] - mean.value) / mean.error == pytest.approx(2.576, abs=1e-3)


def test_what_cannot_be_known_is_none():
    assert mean_of(np.ones(3)).change_from(mean_of(np.zeros(3))) == {"value": None, "low": None, "high": None}
    assert mean_of(np.full(1, 2.0)).change_from(mean_of(np.ones(1))) == {"value": 1, "low": None, "high": None}
    lost = mean_of(np.zeros(9)).change_from(mean_of(np.eye(9)[0]))
    assert lost["low"] == lost["value"] == -1
    assert lost["high"] > 0  # one lost hit proves nothing


def test_a_change_is_written_in_per_cent_and_a_vast_one_as_a_factor():
    assert written({"value": 0.25, "low": -0.1, "high": 12.0}) == "+25.0% (-10.0% to +1200.0%)"
    assert written({"value": 491.8, "low": 186.4, "high": 1295.0}) == "a factor of 492.8 (187.4 to 1,296.0)"
