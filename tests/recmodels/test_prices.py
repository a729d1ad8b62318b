"""Prices on chances, and the figures that they go by."""

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.evaluation.hits import Hits, hit_metrics
from tailwise.recmodels.fitting.like_rates import LikeRates
from tailwise.recmodels.fitting.returning import return_chances
from tailwise.recmodels.policy.demand import LOSS, spreading_prices
from tailwise.recmodels.policy.shortlists import MixedShortlist, Shortlist

DAY = 86_400


def market(users=1500, items=300):
    """Every user's log-odds of every item: its popularity, and their own taste."""
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(users, items, generator=generator) - 2 - torch.arange(1, items + 1).log()
    return Shortlist(torch.arange(items).expand(users, -1), scores)


def expected(shortlist, prices):
    """The hits of all lists, and how many items get one."""
    lists = shortlist.best(10, prices)
    hits = torch.zeros(len(prices)).index_add_(0, lists.items.flatten(), lists.scores.sigmoid().flatten())
    return float(hits.sum()), float((1 - torch.exp(-hits)).sum())


def test_prices_cost_the_stated_share_of_hits_and_sell_more_items_than_a_penalty_of_that_cost():
    everyone, none = market(), torch.zeros(300)
    prices = spreading_prices([(MixedShortlist(everyone), torch.ones(1500))], none)
    (hits, sold), (unspread, before) = expected(everyone, prices), expected(everyone, none)
    assert 1 - hits / unspread == pytest.approx(LOSS, abs=0.01)
    penalised = [expected(everyone, -tau * torch.arange(1, 301).log()) for tau in np.arange(0, 1, 0.02)]
    assert sold > 1.02 * max(own for cost, own in penalised if cost >= hits) > before


def test_prices_are_the_same_however_the_users_are_divided_and_ignore_those_who_stay_away():
    everyone, none = market(), torch.zeros(300)
    halves = [
        MixedShortlist(Shortlist(everyone.items[own], everyone.scores[own])) for own in (slice(750), slice(750, None))
    ]
    away = MixedShortlist(Shortlist(everyone.items, everyone.scores.flip(1))), torch.zeros(1500)
    whole = spreading_prices([(MixedShortlist(everyone), torch.ones(1500))], none)
    divided = spreading_prices([*((half, torch.ones(750)) for half in halves), away], none)
    torch.testing.assert_close(divided, whole, atol=0.02, rtol=0)


def test_prices_still_spread_where_every_item_has_many_hits():
    everyone, none = market(), torch.zeros(300)
    hits, _ = expected(everyone, spreading_prices([(MixedShortlist(everyone), torch.full((1500,), 1e4))], none))
    assert 1 - hits / expected(everyone, none)[0] == pytest.approx(LOSS, abs=0.01)


def test_a_mixed_list_is_picked_by_price_and_ordered_by_score():
    new = Shortlist(torch.tensor([[0, 1, 2]]), torch.tensor([[-1.0, -2, -3]]))
    own = Shortlist(torch.tensor([[3, 4]]), torch.tensor([[1.0, 0]]))
    lists = MixedShortlist(new, own, 1).picked(3, torch.tensor([0, 0, -5, 0, -2.0])).lists()
    assert (lists.items.values.tolist(), lists.scores.tolist()) == ([4, 0, 2], [0, -1, -3])


def test_hits_are_counted_by_item_and_add_up_over_shards():
    first, second = Hits.empty(1, 5), Hits.empty(1, 5)
    first.count(np.array([7, 8]), Ragged.from_lists([[0, 1], [0, 2]]), np.array([[True, True, True, False]]))
    second.count(np.array([9]), Ragged.from_lists([[4]]), np.array([[True]]))
    both = first + second
    figures = hit_metrics(both.counts[0], np.array([0, 1, 2, 2]))  # the last item is cold
    assert figures == {"items_hit": 3, "hits_outside_head": 2, "hit_gini": pytest.approx(0.625)}
    assert both.items_hit().influence[7:10] == pytest.approx([1 / 3, -2 / 3, 1 / 3])


def test_users_who_have_been_away_for_long_are_not_expected_back():
    rng = np.random.default_rng(0)
    stays = rng.random(2000) < 0.3
    times = np.sort(rng.random((2000, 20)), axis=1) * np.where(stays, 100, 50)[:, None] * DAY
    events = Ragged(rng.integers(99, size=40_000), 20 * np.arange(2001), times.astype(np.int64).ravel())
    chances = return_chances(events, 10 * DAY)
    assert chances[stays].mean() > 0.7 > 0.1 > chances[~stays].mean()


@pytest.mark.parametrize("slope", [0, 0.1])
def test_like_rates_are_calibrated_for_rare_items_although_each_known_item_has_a_like(slope):
    rng = np.random.default_rng(0)
    shown = 1 + (60 * rng.random(4000) ** 4).astype(int)
    truth = rng.beta(3 + 10 * slope * np.log(shown), 12)
    items = np.repeat(np.arange(4000), shown)
    liked = rng.random(len(items)) < truth[items]
    known = np.unique(items[liked])
    items, liked = np.searchsorted(known, items[np.isin(items, known)]), liked[np.isin(items, known)]
    yes, no = (Ragged(items[own], offsets_of(own.astype(np.int64))) for own in (liked, ~liked))
    found = LikeRates.of([Shard(np.arange(len(items)), yes, 0 * yes.values, disliked=no)], len(known))
    assert found.of_shown
    for some in (shown[known] < 4, shown[known] > 20):
        best = some & (found.rates >= np.quantile(found.rates[some], 0.8))
        assert found.rates[best].mean() == pytest.approx(truth[known][best].mean(), abs=0.03)
