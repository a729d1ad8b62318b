"""ALS, EASE, item neighbours and blends: against their formulas, and as backbones in full."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tailwise.recmodels import exporting
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import SIMPLE_BACKBONES
from tailwise.recmodels.settings.simple import ALSSettings, BlendSettings, EASESettings, ItemKNNSettings
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.training.trainer import seeded_model
from tailwise.recmodels.training.validation import Validation
from tests.recmodels import toys
from tests.recmodels.test_contract import HISTORY, ITEM_IDS, store

SMALL = {"als": ALSSettings(factors=4, ridge=3, recency=0.5), "ease": EASESettings(ridge=20), "method": "none"}
BLEND = BlendSettings(own=0.5, ease=1, itemknn=0.3, popularity=-0.2, trend=0.4, seen=2, frequency=0.7, freshness=0.1)
MODELS = [{"backbone": name, "method": method} for name in SIMPLE_BACKBONES for method in ("none", "penalty", "xquad")]
MODELS += [{"backbone": name, "blend": BLEND, "reranker": "penalty"} for name in ("als", "sasrec")]
HISTORIES = Ragged.from_lists([[0, 4, 8, 4], [1], [2, 6]])


def fitted(shards=None, **settings):
    model, shards = toys.model(**SMALL | settings), shards or toys.tastes()
    if model.settings.takes_over:
        first = seeded_model(model.settings.first_stage, toys.USERS, model.popularity, 0)
        first.observe(shards)
        model.take_over(first, 0)
    model.observe(shards)
    return model


def dense(histories):
    matrix = np.zeros((len(histories), toys.ITEMS))
    matrix[histories.rows, histories.values] = 1
    return matrix


def raw(model):
    history = History.of(HISTORIES, toys.CPU)
    return model.head.raw_scores(history, history.newest(toys.ITEMS)).numpy()


@pytest.mark.parametrize("users", [20, toys.USERS])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(users):
    shard = toys.tastes(())[0].take(np.arange(users))
    x, weights = dense(shard.train), np.zeros((toys.ITEMS, toys.ITEMS))
    for item in range(toys.ITEMS):
        others = np.delete(np.arange(toys.ITEMS), item)
        gram = x[:, others].T @ x[:, others] + 20 * np.eye(len(others))
        weights[others, item] = np.linalg.solve(gram, x[:, others].T @ x[:, item])
    assert raw(fitted([shard], backbone="ease")) == pytest.approx(dense(HISTORIES) @ weights, abs=1e-5)


def test_als_solves_a_users_vector_as_its_paper_does():
    model = fitted(backbone="als")
    y = model.head.factors.double().numpy()
    for taken, scores in zip(dense(HISTORIES), raw(model), strict=True):
        confidence = 1 + 5 * taken
        vector = np.linalg.solve(y.T * confidence @ y + 3 * np.eye(4), y.T @ (confidence * taken))
        assert scores == pytest.approx(y @ vector, abs=1e-4)


@pytest.mark.parametrize("damping", [0, 0.5])
def test_item_neighbours_are_the_nearest_by_their_formula(damping):
    x = dense(toys.tastes(())[0].train)
    together = x.T @ (x / np.sqrt(x.sum(1, keepdims=True)))
    counts = together.diagonal().copy()
    similarity = (together - np.diag(counts)) / counts[:, None] ** 0.5 / counts**damping
    assert raw(fitted(backbone="itemknn", itemknn=ItemKNNSettings(damping=damping))) == pytest.approx(
        dense(HISTORIES) @ similarity, abs=1e-5
    )
    few = fitted(backbone="itemknn", itemknn=ItemKNNSettings(damping=damping, neighbours=3)).head.weights.numpy()
    assert few == pytest.approx(-np.sort(-similarity)[:, :3], abs=1e-5)


@pytest.mark.parametrize("name", SIMPLE_BACKBONES)
def test_with_decay_what_goes_together_now_beats_what_did_long_ago(name):
    # Item 0 went with item 1 a year ago, and goes with item 2 now. One clock is 70 years fast.
    histories = [[0, 1]] * 600 + [[0, 2]] * 300 + [[3, 4]] * 300
    times = np.repeat([0] * 600 + [365 * 86_400] * 600, 2)
    times[-1] *= 70
    shard = replace(toys.shard(histories), times=times)
    for half_life, best in ((None, 1), (30, 2)):
        section = replace(getattr(ModelSettings(), name), half_life_days=half_life)
        section = replace(section, factors=2) if name == "als" else section
        scores = toys.scores(fitted([shard], backbone=name, **{name: section}))
        assert 1 + np.argmax(scores[1:3]) == best


@pytest.mark.parametrize("name", SIMPLE_BACKBONES)
def test_recency_weighs_the_newest_event_most_and_held_out_events_teach_nothing(name):
    section = replace(SMALL.get(name, ItemKNNSettings()), recency=2)
    model = fitted(backbone=name, **{name: section})
    for history, taste in (([0, 1], 1), ([1, 0], 0)):
        assert np.argmax(toys.scores(model, history=history)[2:]) % 4 == (taste - 2) % 4
    training_only = [
        toys.shard(toys.lists(s.train), toys.lists(replace(s.train, values=0 * s.train.values))) for s in toys.tastes()
    ]
    assert toys.scores(fitted(training_only, backbone=name, **{name: section})) == toys.scores(model)


@pytest.mark.parametrize("settings", MODELS, ids=lambda each: f"{each['backbone']}-{each.get('method', 'blend')}")
def test_contract(settings, tmp_path):
    model = fitted(**settings)
    validation = Validation(toys.protocol(), Selection(weighting="none"))
    assert validation.epoch(model, toys.tastes(), 1, None, 0).validation > 0.2  # chance is 0.09

    ranker, nothing = model.ranker(), HISTORIES.tail(0)
    users = ranker.encode(np.full(3, -1), HISTORIES)
    top = ranker.top(users, nothing, toys.ITEMS, 0.25).items
    ranks = ranker.full_ranks(users, top.keep(np.isin(top.places, (0, 2))), nothing, [0.25])
    assert ranks.tolist() == [[1, 3] * 3]

    loaded = Recommender(store(model, tmp_path / "model", knob=0.25))
    items, scores = zip(*loaded.recommend(["i0", "i4", "never seen", "i8", "i4"], k=5, exclude_seen=False), strict=True)
    assert list(items) == [ITEM_IDS[item] for item in top.values[:5]]
    if settings.get("method") != "xquad":
        assert loaded.score(["i0", "i4", "i8", "i4"], items) == pytest.approx(scores, abs=1e-4)
    assert loaded.recommend(HISTORY, "u0") == loaded.recommend(HISTORY, "stranger")
    listed = {item for item, _ in loaded.recommend(HISTORY, block=["i12"])}
    assert listed & {*HISTORY, "i12"} == (set(HISTORY) if "blend" in settings else set())
    if model.settings.simple:
        assert {int(item[1:]) % 4 for item, _ in loaded.similar("i4", 3)} == {0}


def test_a_blend_is_the_weighted_sum_of_its_parts():
    history, counts = [0, 4, 8, 4], toys.model().popularity.count
    own, ease, knn = (
        np.array(toys.scores(fitted(backbone=name), history=history)) for name in ("als", "ease", "itemknn")
    )
    expected = 0.5 * own + ease + 0.3 * knn - 0.2 * np.log1p(counts) + 0.4 * np.log(counts / counts.mean() + 0.1)
    for item, times, lately in ((0, 1, 1 / 4), (4, 2, 1 / 3 + 1), (8, 1, 1 / 2)):
        expected[item] += 2 + 0.7 * np.log(times) + 0.1 * np.log(lately)
    assert toys.scores(fitted(backbone="als", blend=BLEND), history=history) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "settings", [MODELS[-2], pytest.param(MODELS[-1], marks=pytest.mark.slow)], ids=["als", "sasrec"]
)
def test_onnxruntime_gives_the_scores_of_a_blend_of_all_three(settings, tmp_path):
    model, file = Recommender(store(fitted(**settings), tmp_path / "model", knob=0.25)), tmp_path / "model.onnx"
    exporting.write_onnx(model, file)
    assert exporting.largest_difference(model, file) < exporting.TOLERANCE
    with torch.no_grad():
        model.stored.model.partners.ease.weights[:, ::2] *= 2
    assert exporting.largest_difference(model, file) > exporting.TOLERANCE


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"backbone": "ease", "method": "dcr"}, "no loss for dcr"),
        ({"backbone": "als", "method": "none", "weighting": "ips"}, "no loss for ips"),
        ({"backbone": "als", "method": "none", "blend": BlendSettings(als=1)}, "its weight is blend.own"),
        ({"time_gaps": True}, "is for hstu"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, reason):
    with pytest.raises(ValueError, match=reason):
        ModelSettings(**settings)
