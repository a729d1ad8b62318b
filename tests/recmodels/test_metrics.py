"""Each metric against a case worked by hand."""

from math import log2

import numpy as np
import pytest
from scipy.stats import spearmanr

from tailwise.recmodels.data.groups import gini, popularity_groups
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.bias import exposure_metrics, pru


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("ndcg", [(1 / log2(3) + 1 / log2(5)) / (1 + 1 / log2(3) + 1 / 2), 1, 0, 0, 1]),
        ("hit_rate", [1, 1, 0, 0, 1]),
        ("recall", [2 / 3, 1, 0, 0, 4 / 5]),
        ("precision", [2 / 4, 1 / 4, 0, 0, 1]),
        ("mrr", [1 / 2, 1, 0, 0, 1]),
        ("map", [(1 / 2 + 2 / 4) / 3, 1, 0, 0, 1]),
    ],
)
def test_plain_accuracy_at_4(metric, expected):
    ranks = Ragged.from_lists([[9, 2, 4], [1], [5], [], [1, 2, 3, 4, 5]])
    accuracy = Accuracy.of(ranks, np.ones(10))
    assert accuracy.at(metric, 4) == pytest.approx(expected)
    assert accuracy.user_weights.tolist() == [1, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("ndcg", 0.5 / log2(3) / (1.5 + 0.5 / log2(3))),
        ("hit_rate", 1 / 3),
        ("recall", 1 / 4),
        ("precision", 0.5 / 4),
        ("mrr", 1 / 6),
        ("map", 0.5 / 2 / 2),
    ],
)
def test_weighted_accuracy_at_4(metric, expected):
    # The first user's gains are 0.5 and 1.5. The second has one target, whose weight becomes theirs.
    accuracy = Accuracy.of(Ragged.from_lists([[2, 7], [1]]), np.array([0.1, 0.3, 0.05]))
    assert accuracy.at(metric, 4) == pytest.approx([expected, 1 / 4 if metric == "precision" else 1])
    assert accuracy.user_weights == pytest.approx([0.2, 0.05])


def test_pru():
    ranks = Ragged.from_lists([[1, 50, 700], [1, 2, 3], [4], [1, 2], [1, 2, 3, 4]])
    counts = np.array([9, 5, 1, 1, 5, 9, 3, 4, 4, 7, 7, 9, 1.0])
    tied = -spearmanr([1, 2, 3, 4], [7, 7, 9, 1]).statistic
    assert pru(ranks, counts) == pytest.approx([1, -1, np.nan, np.nan, tied], nan_ok=True)


def test_gini():
    assert gini(np.array([5]), np.array([4])) == 0
    assert gini(np.array([0, 8]), np.array([3, 1])) == 1
    assert gini(np.array([1, 2, 3]), np.array([1, 1, 1])) == pytest.approx(1 / 3)


def test_groups_follow_shares_of_events_and_keep_equal_counts_together():
    assert popularity_groups(np.array([10, 50, 30, 5, 5, 0.0]), 0.5, 0.2).tolist() == [2, 0, 1, 2, 2, 2]
    assert popularity_groups(np.array([30, 30, 30, 10.0]), 0.5, 0.2).tolist() == [0, 0, 0, 2]


def test_exposure_metrics():
    metrics = exposure_metrics(np.array([3, 0, 1, 0]), np.array([8, 4, 2, 2.0]), np.array([0, 1, 2, 2]))
    assert metrics == pytest.approx(
        {"average_popularity": 6.5, "novelty": (3 * 1 + 3) / 4, "gini": 10 / 12, "coverage": 0.5}
        | {"head_share": 0.75, "tail_share": 0.25}
    )
