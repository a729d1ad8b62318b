from math import log

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.policy.rerankers.allocation import exposure_prices
from tailwise.recmodels.settings.methods import AllocationSettings, XQuADSettings
from tests.recmodels import toys


def test_the_penalty():
    model = toys.factorised([[1.0]], [[2.0], [1], [0]], [15, 3, 0], method="penalty")
    assert toys.scores(model, 0.5) == pytest.approx([2 - log(4), 1 - log(2), 0])


def test_the_penalty_comes_after_the_finished_models_own_knob():
    finished, model = toys.model(), toys.model(seed=1, reranker="penalty")
    model.take_over(finished, 3)
    expected = np.array(toys.scores(finished, 3)) - 0.5 * np.log1p(model.popularity.count)
    assert toys.scores(model, 0.5) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("tail_events", [0, 1, 5, 10, 18, 20])
def test_xquad_at_full_weight_gives_each_user_their_own_share_of_the_tail(tail_events):
    counts, scores = [100] * 40 + [1] * 50, -np.arange(90.0)[:, None]
    settings = XQuADSettings(head_share=0.98)
    ranker = toys.factorised([[1.0]], scores.tolist(), counts, method="xquad", xquad=settings).ranker()
    seen = Ragged.from_lists([[*range(20 - tail_events), *range(40, 40 + tail_events)]])
    listed = ranker.top(ranker.encode(np.array([0]), seen), seen, 20, 1).items.values
    assert (listed >= 40).sum() == tail_events

    given = Ragged.from_lists([[*range(89, 59, -1), *range(20, 40)]])
    best = np.argsort(-ranker.reranked(seen, given, -given.values.astype(float), 1))[:20]
    assert (given.values[best] >= 40).sum() == tail_events


@pytest.mark.parametrize(
    ("weight", "settings", "expected"),
    [
        (0, {}, [0, 1, 2, 3, 4]),
        # Half of the history is tail, so a group with no place yet gains 0.6 · 0.5. Relevance falls by 0.4 / 4 an item.
        (0.6, {"smooth": False}, [0, 3, 1, 2, 4]),
        (0.9, {}, [0, 3, 1, 4, 2]),
        (0.9, {"pool": 3}, [0, 1, 2, 3, 4]),
    ],
)
def test_xquad(weight, settings, expected):
    items, counts = [[4.0], [3], [2], [1], [0], [9], [9]], [30, 30, 30, 1, 1, 30, 1]
    ranker = toys.factorised([[1.0]], items, counts, method="xquad", xquad=XQuADSettings(**settings)).ranker()
    seen = Ragged.from_lists([[5, 6]])
    user = ranker.encode(np.array([0]), seen)
    top = ranker.top(user, seen, 5, weight)
    assert top.items.values.tolist() == expected
    assert (np.diff(top.scores) < 0).all()

    targets, ranks = Ragged.from_lists([[1, 3]]), [[expected.index(1) + 1, expected.index(3) + 1]]
    assert ranker.full_ranks(user, targets, seen, [weight]).tolist() == ranks
    assert ranker.sampled_ranks(user, targets, np.array([[4, 0, 2]]), np.array([1]), [weight]).tolist() == ranks


@pytest.mark.parametrize("scale", [0.2, 1])
def test_prices_bring_items_near_their_floor_on_close_scores_as_on_wide_ones(scale):
    noise = torch.randn(1000, 200, generator=torch.Generator().manual_seed(0))
    scores = scale * (noise + torch.linspace(3, 0, 200))
    costs = exposure_prices([scores], AllocationSettings(floor=0.4))
    plain, priced = (own.topk(10).indices.flatten().bincount(minlength=200) for own in (scores, scores - costs))
    assert plain.min() == 0
    assert 12 <= priced[-50:].float().mean() <= 28  # the floor is 20
