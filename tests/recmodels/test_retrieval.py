"""Lists from an index against exact lists."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tailwise.recmodels.bulk import BulkRequest, InOnePart, prepare
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.index.index import Index
from tailwise.recmodels.index.recall import widened
from tailwise.recmodels.policy.exposure import Exposure
from tailwise.recmodels.policy.rerankers.xquad import XQuAD
from tailwise.recmodels.settings.rules import RuleSettings
from tailwise.recmodels.settings.simple import ALSSettings, BlendSettings
from tailwise.recmodels.sources.base import Excluded, Scores
from tailwise.recmodels.sources.scores import Matrix, Sparse, Summed
from tests.recmodels import toys

USERS, ITEMS, K = 600, 16_000, 10
RNG = np.random.default_rng(0)
COUNTS = RNG.permutation(ITEMS // np.arange(1, ITEMS + 1) ** 0.5)
GROUPS = popularity_groups(COUNTS, 0.5, 0.2)
HISTORIES = Ragged.from_lists([RNG.integers(ITEMS, size=5).tolist() for _ in range(USERS)])
EVERYONE = np.arange(USERS)


def vectors(width, topics, spread):
    rng = np.random.default_rng(1)
    centres = rng.normal(size=(topics, width))
    made = (centres[rng.integers(topics, size=n)] + spread * rng.normal(size=(n, width)) for n in (USERS, ITEMS))
    return toys.factorised(*(each.tolist() for each in made), COUNTS, method="none").eval()


def query(recommender, histories=HISTORIES, **asked):
    return replace(recommender.query(toys.user_ids(len(histories)), histories), **{"k": K} | asked)


def whole(recommender, asked):
    """An index that searches all of its cells."""
    sample = recommender.retriever.model_scores(asked.take(EVERYONE[:200]), lazy=True)
    index = Index.of(sample, recommender.filter.closed(asked.excluded))
    return Index.from_bytes(replace(index, probes=len(index.cells)).to_bytes())


def found(exact, indexed):
    return np.isin(exact.items.pairs, indexed.items.pairs)


@pytest.mark.parametrize("knob", [0, 2])
def test_the_search_is_widened_until_head_and_tail_are_found_and_scores_stay_exact(knob):
    model = toys.recommender(vectors(16, 40, 0.5)).at(knob)
    index, recalls = widened(model, asked := query(model), GROUPS, 0.95)
    exact, indexed = model.lists(asked), model.within(index).lists(asked)
    assert index.probes <= len(index.cells) / 4
    for number, name in enumerate(("head", "mid", "tail")):
        own = found(exact, indexed)[GROUPS[exact.items.values] == number]
        assert own.mean() >= 0.95
        assert recalls[name]["value"] == pytest.approx(own.mean(), abs=0.03)
    assert found(exact, model.within(replace(index, probes=1)).lists(asked)).mean() < 0.9
    np.testing.assert_allclose(indexed.scores, model.scores(asked, indexed.items), atol=1e-4)


def test_a_search_is_widened_until_it_fills_the_lists_itself(monkeypatch):
    model = toys.recommender(vectors(4, 3, 0.5))
    index, _ = widened(model, asked := query(model, k=700), GROUPS, 0.1)
    monkeypatch.setattr(Scores, "_best_in", None)
    assert set(model.within(index).lists(asked).items.lengths) == {700}
    assert index.probes > 8


def test_vectors_with_no_clusters_stay_exact():
    model = toys.recommender(vectors(48, 1, 100))
    assert widened(model, query(model), GROUPS, 0.99) == "an index would not save enough at a recall of 0.99"


def test_seen_and_excluded_items_are_left_out_and_lists_stay_full():
    model, excluded = toys.recommender(vectors(16, 40, 0.5)), np.arange(ITEMS) % 3 == 0
    seen = model.lists(query(model, k=60)).items
    index = whole(model, asked := query(model, seen, excluded=excluded))
    assert found(model.lists(asked), model.within(index).lists(asked)).mean() > 0.999
    narrow = model.within(replace(index, probes=1)).lists(replace(asked, k=400))  # more than a cell holds
    assert set(narrow.items.lengths) == {400}
    assert not excluded[narrow.items.values].any()
    assert not np.isin(narrow.items.pairs, seen.pairs).any()


@pytest.mark.parametrize("method", ["dcr", "macr", "xquad"])
def test_heads_that_are_no_dot_product_and_rerankers_are_indexed_too(method):
    settings = toys.ModelSettings(method=method, width=8, max_len=8)
    model = toys.seeded_model(settings, USERS, toys.popularity(COUNTS), 0).eval()
    with torch.no_grad():
        for weights in model.parameters():
            weights.add_(0.3 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(weights.numel())))
    model = toys.recommender(model, 0.5)
    assert isinstance(model.ranker, XQuAD) == (method == "xquad")
    asked = query(model)
    assert found(model.lists(asked), model.within(whole(model, asked)).lists(asked)).mean() > 0.98


def test_a_weak_vote_lifts_an_item_that_neither_the_cells_nor_the_best_votes_would_name():
    model, rng, nothing = toys.recommender(vectors(16, 40, 0.5)), np.random.default_rng(3), Excluded(HISTORIES.tail(0))
    smooth = model.retriever.model_scores(query(model), lazy=True)
    voted = smooth.best(nothing, 1000).items
    voted = voted.keep(rng.random(len(voted.values)) < 0.3)
    votes = torch.tensor(0.02 * voted.places * rng.random(len(voted.values)) + voted.places**0.5 / 2).float()
    scores = Summed(
        [(1, smooth), (1, Sparse(USERS, ITEMS, torch.tensor(voted.rows), torch.tensor(voted.values), votes))]
    )
    index = replace(Index.of(scores, np.zeros(ITEMS, dtype=bool)), probes=8)
    assert found(scores.best(nothing, K), scores.best(nothing, K, index)).mean() > 0.95


@pytest.fixture(scope="module")
def blend():
    """ALS, neighbours, popularity and repeats, on users who each keep to one of 60 topics. With its histories."""
    rng, users = np.random.default_rng(2), 3000
    histories = (
        60 * (ITEMS // 60 * rng.random((users, 25)) ** 2).astype(int) + rng.integers(60, size=(users, 1))
    ).tolist()
    weights = BlendSettings(itemknn=0.5, popularity=0.1, seen=0.5, frequency=0.5)
    settings = toys.ModelSettings(
        backbone="als", method="none", als=ALSSettings(factors=64, iterations=4), blend=weights
    )
    model = toys.seeded_model(settings, users, toys.popularity(np.bincount(np.ravel(histories), minlength=ITEMS)), 0)
    shards = [toys.shard(histories, [[0] * 25] * users)]
    model.head.observe(shards)
    model.observe(shards)
    return model, Ragged.from_lists(histories)


def test_a_blend_is_indexed_with_its_neighbours_and_repeats_and_scores_no_whole_catalogue(blend, monkeypatch):
    model = toys.recommender(blend[0])
    asked = query(model, blend[1].take(EVERYONE), exclude_seen=False)
    index, _ = widened(model, asked, popularity_groups(model.catalogue.counts, 0.5, 0.2), 0.95)
    exact = model.lists(asked)
    monkeypatch.setattr(Scores, "_best_in", None)
    monkeypatch.setattr(Matrix, "__init__", None)
    indexed = model.within(index).lists(asked)
    assert found(exact, indexed).mean() >= 0.95
    assert 0.1 < np.isin(indexed.items.pairs, asked.histories.pairs).mean() < 0.9
    np.testing.assert_allclose(indexed.scores[found(indexed, exact)], exact.scores[found(exact, indexed)], atol=1e-3)


@pytest.mark.parametrize(("users", "least"), [(USERS, 0), pytest.param(3000, 1, marks=pytest.mark.slow)])
def test_an_index_goes_with_new_items_rules_floors_caps_and_exploring_all_at_once(blend, users, least):
    items, histories = np.arange(ITEMS + 120), blend[1].take(np.arange(users))
    columns = {"topic": items % 60, "brand": items % 7, "stock": items % 11, "fresh": items >= ITEMS}
    described = toys.attributes([f"i{item}" for item in items], **columns)
    model = toys.recommender(blend[0], rules=RuleSettings(available="stock", most_per={"brand": 2}), items=described)
    limits, lists = Exposure(min_exposure=least, floors={"fresh=True": 0.02}, caps={"brand=3": 0.1}), {}
    for recall in (0.9, 1):
        request = BulkRequest(K, True, limits, explore=0.05, recall=recall)
        prepared = prepare(everyone := InOnePart(model, query(model, histories), request, (0,)), request)
        assert (prepared.unmet, "probes" in (prepared.index or {})) == ([], recall < 1)
        lists[recall] = everyone.lists()
        listed, exposure = lists[recall].items, np.bincount(lists[recall].items.values, minlength=len(items))
        assert set(listed.lengths) == {K}
        assert (exposure[items % 11 > 0].min(), exposure[items % 11 == 0].max()) == (least, 0)
        assert np.bincount(7 * listed.rows + listed.values % 7).max() == 2
        assert ((listed.values >= ITEMS).mean() >= 0.02, (listed.values % 7 == 3).mean() <= 0.1) == (True, True)
        assert not np.isin(listed.pairs, histories.pairs).any()
        assert np.isnan(lists[recall].scores).sum() == pytest.approx(0.05 * K * users, rel=0.2)
    assert np.nanmean(lists[0.9].scores) > 0.9 * np.nanmean(lists[1].scores)
