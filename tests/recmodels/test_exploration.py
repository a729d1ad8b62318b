"""Items drawn at random: their probabilities are true, and they keep every rule."""

from dataclasses import replace

import numpy as np
import pytest

from tailwise.recmodels.bulk import BulkRequest, InOnePart, prepare
from tailwise.recmodels.data.query import Exploring
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.policy.exposure import Exposure
from tailwise.recmodels.settings.rules import RuleSettings
from tests.recmodels import toys

USERS = 40_000
SCORES, COUNTS = [1, 9, -1, 2, 9, -2, 3, -3], [0, 1, 3, 7, 15, 0, 1, 3]
IDS = [f"i{item}" for item in range(8)]
SEEN = Ragged.from_lists([[4, 1, 4]] * USERS)


def recommender(**policy):
    return toys.recommender(toys.factorised([[1.0]] * USERS, [[s] for s in SCORES], COUNTS, method="none"), **policy)


def explored(model, request):
    everyone = InOnePart(model, model.query(toys.user_ids(USERS), SEEN), request, (0,))
    assert not prepare(everyone, request).unmet
    return everyone.lists()


def weighted_counts(lists, among=True):
    """Each item's draws over their probabilities. That is the number of slots that could have drawn it."""
    drawn = np.isnan(lists.scores) & among
    return np.bincount(lists.items.values[drawn], 1 / lists.probabilities[drawn], 8)


def test_explored_items_come_as_often_as_their_probabilities_say():
    model, weights = recommender(), np.array([1, 2, 0, 3, 1, 0.5, 4, 1])
    found = model.lists(replace(model.query(toys.user_ids(USERS), SEEN), k=3, exploring=Exploring(0.3, weights, (0,))))
    items, drawn = found.items.values.reshape(-1, 3), np.isnan(found.scores).reshape(-1, 3)
    assert set(items.ravel()) == {0, 3, 5, 6, 7}
    assert (np.diff(np.sort(items), axis=1) > 0).all()
    assert drawn.mean(0) == pytest.approx([0.3] * 3, abs=0.01)
    assert set(found.probabilities[~drawn.ravel()]) == {0.7}
    # In the first slot no item has been drawn before, so weighting by 1 / probability counts every user for each.
    assert weighted_counts(found, found.items.places == 0)[[0, 3, 5, 6, 7]] == pytest.approx([USERS] * 5, rel=0.1)
    for row, marks in zip(items[:500].tolist(), drawn[:500], strict=True):
        own = [item for item, marked in zip(row, marks, strict=True) if not marked]
        assert own == [item for item in (6, 3, 0) if item not in set(row) - set(own)][: len(own)]


def test_explore_rare_draws_an_item_by_the_inverse_of_its_events_to_that_power():
    lists = explored(recommender(), BulkRequest(1, True, explore=1, explore_rare=2))
    weights = np.array([1, 0, 1 / 16, 1 / 64, 0, 1, 1 / 4, 1 / 16])
    assert np.bincount(lists.items.values) / USERS == pytest.approx(weights / weights.sum(), abs=0.006)
    assert lists.probabilities == pytest.approx((weights / weights.sum())[lists.items.values])


def test_under_rules_floors_and_caps_every_list_keeps_them_and_every_probability_is_true():
    brands = np.array([0, 0, 0, 0, 1, 1, 2, 3])
    items = toys.attributes(IDS, brand=brands, countries=[[]] * 7 + [["fr"]], stock=[1, 1, 0, 1, 1, 1, 1, 1])
    users = toys.attributes(toys.user_ids(USERS).to_pylist(), country=["fr", "de"] * (USERS // 2))
    rules = RuleSettings(available="stock", most_per={"brand": 1}, visible={"countries": "country"})
    limits = Exposure(floors={"brand=3": 0.2}, caps={"brand=2": 0.3})
    lists = explored(recommender(rules=rules, items=items, users=users), BulkRequest(2, True, limits, explore=0.4))

    listed, drawn = lists.items.values.reshape(-1, 2), np.isnan(lists.scores).reshape(-1, 2)
    assert (set(listed[::2].ravel()), set(listed[1::2].ravel())) == ({0, 3, 5, 6, 7}, {0, 3, 5, 6})
    assert (brands[listed[:, 0]] != brands[listed[:, 1]]).all()
    assert ((listed == 7).mean() >= 0.2, (listed == 6).mean() <= 0.3) == (True, True)
    assert drawn.mean(0) == pytest.approx([0.4, 0.4], abs=0.01)
    first, second = (weighted_counts(lists, lists.items.places == place) for place in (0, 1))
    assert first == pytest.approx(USERS * np.array([1, 0, 0, 1, 0, 1, 1, 0.5]), rel=0.07)
    # The second slot can draw an item unless the first drew one of its brand.
    open_ = [
        (~drawn[:, 0] | (brands[listed[:, 0]] != brands[item]))[:: 1 + (item == 7)].sum() for item in (0, 3, 5, 6, 7)
    ]
    assert second[[0, 3, 5, 6, 7]] == pytest.approx(open_, rel=0.07)


def test_chance_does_not_fill_a_cap():
    items = toys.attributes(IDS, brand=[0, 0, 0, 0, 0, 1, 2, 2])
    limits = Exposure(caps={"brand=1": 0, "brand=2": 0.1})
    listed = explored(recommender(items=items), BulkRequest(2, True, limits, explore=0.9)).items.values
    assert (5 in listed, 0 < (listed >= 6).mean() <= 0.1) == (False, True)


def test_a_slot_that_only_a_draw_made_room_for_was_never_open_to_chance():
    """The best item fills both brands, so the model's own list has one slot."""
    items = toys.attributes(IDS, brand=[["a"]] * 3 + [["b"]] * 3 + [["a", "b"], ["b"]])
    lists = explored(
        recommender(rules=RuleSettings(most_per={"brand": 1}), items=items), BulkRequest(2, True, explore=0.5)
    )
    first, drawn = lists.items.places == 0, np.isnan(lists.scores)
    assert set(lists.probabilities[first & ~drawn]) == {0.5}
    assert set(lists.probabilities[~first]) == {1}
