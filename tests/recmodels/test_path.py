"""The path from a query to a list, and what it takes to add to it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.policy import steps
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.step import POOL, PolicyStep
from tailwise.recmodels.settings.entries import Solver
from tailwise.recmodels.settings.registry import SIMPLE_BACKBONES
from tailwise.recmodels.settings.rules import RuleSettings
from tailwise.recmodels.settings.simple import BlendSettings
from tailwise.recmodels.sources.base import ALL, Source
from tailwise.recmodels.sources.scores import Sparse
from tests.recmodels import toys

IDS = [f"i{item}" for item in range(toys.ITEMS)]
HISTORIES = Ragged.from_lists([[0, 4, 8, 4], [1], [2, 6, 59]])


def fitted(**settings):
    model = toys.model(**{"method": "none"} | settings)
    model.head.observe(toys.tastes())
    model.observe(toys.tastes())
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": "als"},
        {"backbone": "itemknn"},
        {"method": "dcr", "blend": BlendSettings(0.5, als=1, itemknn=0.3, popularity=-0.2, seen=2, freshness=0.4)},
    ],
    ids=["als", "itemknn", "blend"],
)
@torch.no_grad()
def test_lazy_scores_are_the_dense_ones(settings):
    ranker, users = fitted(**settings).ranker(), np.arange(3)
    dense, lazy = ranker.encode(users, HISTORIES).of(ALL), ranker.encode(users, HISTORIES, lazy=True)
    own, rows = torch.tensor([[4, 0, 17], [59, 6, 4]]), torch.tensor([0, 2])
    assert not lazy.dense
    torch.testing.assert_close(lazy.of(slice(3, 40), rows), dense[rows, 3:40], atol=1e-4, rtol=0)
    torch.testing.assert_close(lazy.of(own[0]), dense[:, own[0]], atol=1e-4, rtol=0)
    torch.testing.assert_close(lazy.pairs(own, rows), dense[rows[:, None], own], atol=1e-4, rtol=0)


def test_sources_draw_more_until_a_list_keeps_its_quotas_and_it_is_short_only_when_nothing_is_left():
    model = toys.factorised([[1.0]], [[-item] for item in range(400)], np.ones(400), method="none")
    items = toys.attributes([f"i{item}" for item in range(400)], brand=np.arange(400) // 133)
    recommender = toys.recommender(model, rules=RuleSettings(most_per={"brand": 1}), items=items)
    assert [item for item, _ in recommender.recommend(["i0"], "u0", k=3)] == ["i1", "i133", "i266"]
    assert [item for item, _ in recommender.recommend(["i0"], "u0", k=9)] == ["i1", "i133", "i266", "i399"]


class Next(Source):
    """Scores the item after a user's newest."""

    def __init__(self, settings, users, popularity):
        super().__init__(len(popularity.count))

    def scores(self, users, histories, lazy=False):
        items = (torch.tensor(histories.tail(1).values) + 1) % self.size
        return Sparse(len(users), self.size, torch.arange(len(users)), items, torch.ones(len(users)))


def test_a_source_is_one_class_and_one_entry(monkeypatch):
    monkeypatch.setitem(SIMPLE_BACKBONES, "next", Solver(Next))
    recommender = toys.recommender(fitted(backbone="next", reranker="penalty"), 0.01, block=("i8",))
    assert recommender.recommend(["i3", "i5"], k=1)[0][0] == "i6"
    assert recommender.recommend(["i7"], k=1)[0][0] != "i8"


class EvenFirst(PolicyStep):
    per_slot = POOL

    def apply(self, candidates, query):
        items = candidates.items
        return Candidates.of(len(query), items.rows, items.values, candidates.scores + 100 * (items.values % 2 == 0))


def test_a_step_of_the_policy_is_one_class_and_one_entry():
    model, rules = fitted(backbone="als"), RuleSettings(most_per={"brand": 2})
    steps.STEPS.insert(0, EvenFirst)
    try:
        recommender = toys.recommender(model, rules=rules, items=toys.attributes(IDS, brand=np.arange(60) % 3))
    finally:
        steps.STEPS.remove(EvenFirst)
    lists = recommender.lists(replace(recommender.query(toys.user_ids(3), HISTORIES), k=6)).items
    assert set(lists.values % 2) == {0}
    assert set(np.bincount(3 * lists.rows + lists.values % 3)) == {2}
