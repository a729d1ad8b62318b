"""Lists from an index against exact lists."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.rerankers.penalty import penalised
from tailwise.recmodels.policy.rerankers.xquad import XQuAD
from tailwise.recmodels.policy.serving import Serving
from tailwise.recmodels.ranking.index.index import Index, Search
from tailwise.recmodels.ranking.index.recall import Wanted, widened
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


def listed(model, ranker, knob, histories=HISTORIES, barred=None, k=K):
    return Serving(Stored(model, knob, pa.array([])), ranker).lists(EVERYONE, histories, k, barred=barred)


def whole(ranker, knob, barred=None):
    index = Index.of(ranker, knob, ranker.encode(EVERYONE[:200], HISTORIES.take(EVERYONE[:200])), barred)
    return Search(Index.from_bytes(index.to_bytes()), len(index.cells))


def found(exact, indexed):
    return np.isin(exact.items.rows << 32 | exact.items.values, indexed.items.rows << 32 | indexed.items.values)


@pytest.mark.parametrize("knob", [0, 2])
def test_the_search_is_widened_until_head_and_tail_are_found_and_scores_stay_exact(knob):
    model = vectors(16, 40, 0.5)
    ranker = penalised(model.head, 0, model.settings, model.popularity)
    search, recalls = widened(ranker, EVERYONE, HISTORIES, Wanted(K, knob, True, None, GROUPS), 0.95)
    exact, indexed = listed(model, ranker, knob), listed(model, ranker.within(search), knob)
    assert search.probes <= len(search.index.cells) / 4
    for number, name in enumerate(("head", "mid", "tail")):
        own = found(exact, indexed)[GROUPS[exact.items.values] == number]
        assert own.mean() >= 0.95
        assert recalls[name][0] == pytest.approx(own.mean(), abs=0.03)
    assert found(exact, listed(model, ranker.within(Search(search.index, 1)), knob)).mean() < 0.9
    scores = ranker.scores(ranker.encode(EVERYONE, HISTORIES), indexed.items.values.reshape(USERS, K), knob)
    np.testing.assert_allclose(indexed.scores, scores.flatten(), atol=1e-4)


def test_a_search_is_widened_until_it_fills_the_lists_itself(monkeypatch):
    model = vectors(4, 3, 0.5)
    search, _ = widened(model.ranker(), EVERYONE, HISTORIES, Wanted(700, 0, True, None, GROUPS), 0.1)
    ranker = model.ranker().within(search)
    monkeypatch.setattr(ranker, "_exact", None)
    assert set(listed(model, ranker, 0, k=700).items.lengths) == {700}
    assert search.probes > 8


def test_vectors_with_no_clusters_stay_exact():
    ranker = vectors(48, 1, 100).ranker()
    said = widened(ranker, EVERYONE, HISTORIES, Wanted(K, 0, True, None, GROUPS), 0.99)
    assert said == "an index would not save enough at a recall of 0.99"


def test_seen_and_barred_items_are_left_out_and_lists_stay_full():
    model = vectors(16, 40, 0.5)
    ranker, barred = model.ranker(), np.arange(ITEMS) % 3 == 0
    seen = listed(model, ranker, 0, k=60).items
    search = whole(ranker, 0, barred)
    exact = listed(model, ranker, 0, seen, barred)
    assert found(exact, listed(model, ranker.within(search), 0, seen, barred)).mean() > 0.999
    narrow = listed(model, ranker.within(Search(search.index, 1)), 0, seen, barred, k=400)  # more than a cell holds
    assert set(narrow.items.lengths) == {400}
    assert not barred[narrow.items.values].any()
    assert not np.isin(narrow.items.rows << 32 | narrow.items.values, seen.rows << 32 | seen.values).any()


@pytest.mark.parametrize("method", ["dcr", "macr", "xquad"])
def test_heads_that_are_no_dot_product_and_rerankers_are_indexed_too(method):
    settings = toys.ModelSettings(method=method, width=8, max_len=8)
    model = toys.seeded_model(settings, USERS, toys.popularity(COUNTS), 0).eval()
    with torch.no_grad():
        for weights in model.parameters():
            weights.add_(0.3 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(weights.numel())))
    ranker = model.ranker()
    assert isinstance(ranker, XQuAD) == (method == "xquad")
    exact, indexed = listed(model, ranker, 0.5), listed(model, ranker.within(whole(ranker, 0.5)), 0.5)
    assert found(exact, indexed).mean() > 0.98
