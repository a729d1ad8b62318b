"""Judging by random traffic, learning from it, and collecting it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import ndcg_score, roc_auc_score

from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.data.reactions import TEST_FOLD, Reactions, Traffic
from tailwise.recmodels.evaluation.intervals import Estimate, Means
from tailwise.recmodels.evaluation.likes import among_shown, measure_likes
from tailwise.recmodels.evaluation.off_policy import OffPolicy
from tailwise.recmodels.evaluation.subjects import Listed, Scored
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.validation import Validation, choose_knob
from tests.recmodels import toys

USERS, ITEMS = 1000, 40


@pytest.mark.parametrize(
    ("log", "snips", "doubly_robust"),
    [("bts", 0.002695592383672163, 0.0027326057626709307), ("random", 0.003631444386526671, 0.003637681137836026)],
)
def test_the_estimates_are_those_of_the_open_bandit_pipeline(data, log, snips, doubly_robust):
    """The figures are obp 0.5.7's, from its two self-normalised estimators, for this policy and reward model."""
    rows = pd.read_csv(data / "open-bandit" / f"{log}_all.csv.gz")
    policy, model = np.arange(1, 81) / np.arange(1, 81).sum(), 0.002 + 0.0001 * np.arange(80)
    items, sums = rows.item_id.to_numpy(), OffPolicy()
    weights = policy[items] / rows.propensity_score.to_numpy()
    sums.count(np.arange(len(rows)), rows.click.to_numpy(), weights, model[items], np.full(len(rows), policy @ model))
    assert (sums.snips()["value"], sums.doubly_robust()["value"]) == pytest.approx((snips, doubly_robust), rel=1e-12)
    assert sums.effective_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))


def with_reactions(chances, each, seed=0, drawn=None, users=USERS):
    """Users who have taken only item 0, and are shown others by the probabilities ``drawn``."""
    rng = np.random.default_rng(seed)
    drawn = np.append(0, np.full(ITEMS - 1, 1 / (ITEMS - 1))) if drawn is None else drawn
    items = Ragged(rng.choice(ITEMS, users * each, p=drawn), offsets_of(np.full(users, each)))
    liked = (rng.random(len(items.values)) < chances[items.values]).astype(float)
    reactions = Reactions(items, liked, drawn[items.values], items.rows % 5)
    return replace(toys.shard([[0]] * users), reactions=reactions)


def protocol(part, chooses=True):
    return replace(toys.protocol(part, ITEMS, ks=(5,)), traffic=Traffic(0.3, 3, chooses))


def test_intervals_cover_the_true_like_rate_under_a_skewed_policy_and_the_rows_needed_give_the_precision():
    chances, drawn = np.linspace(0.7, 0.1, ITEMS), np.arange(ITEMS) / np.arange(ITEMS).sum()
    drawn = 0.5 * drawn + 0.5 * (drawn > 0) / (ITEMS - 1)
    ranker, truth = Ranker(toys.fixed_scores((-np.arange(ITEMS, dtype=float)).tolist())), chances[1:6].mean()
    tallies = [
        measure_likes(
            Scored(ranker), protocol(Part.TEST), with_reactions(chances, 8, seed, drawn), np.zeros(ITEMS)
        ).lists[5]
        for seed in range(100)
    ]
    for estimates in ([each.snips() for each in tallies], [each.doubly_robust() for each in tallies]):
        assert 88 <= sum(each["low"] < truth < each["high"] for each in estimates) <= 99
    spread = 1.96 * np.std([each.snips()["value"] for each in tallies]) / truth
    assert np.mean([each.rows_needed(spread) for each in tallies]) == pytest.approx(tallies[0].rows, rel=0.35)


def test_a_rankers_own_lists_have_its_like_rates():
    scored = Scored(Ranker(toys.fixed_scores((-np.arange(ITEMS, dtype=float)).tolist())))
    asked = protocol(Part.TEST), with_reactions(np.linspace(0.7, 0.1, ITEMS), 8), np.linspace(0.1, -0.1, ITEMS)
    exact, listed = (
        measure_likes(each, *asked) for each in (scored, Listed(lambda block, k: scored.answer(block, k).lists[0]))
    )
    assert listed.lists[5].doubly_robust() == exact.lists[5].doubly_robust()
    assert (bool(exact.among_shown), bool(listed.among_shown)) == (True, False)


def test_with_no_listed_item_shown_there_is_no_estimate():
    sums = OffPolicy()
    sums.count(np.arange(3), np.ones(3), np.zeros(3), np.zeros(3), np.zeros(3))
    assert (sums.snips(), sums.doubly_robust(), sums.rows_needed(0.1)) == (None, None, None)


def test_metrics_among_shown_items_are_scikit_learns():
    rng = np.random.default_rng(0)
    liked, scores = (rng.random((50, 8)) < 0.3).astype(float), rng.random((50, 8))
    items = Ragged(np.tile(np.arange(8), 50), offsets_of(np.full(50, 8)))
    found = among_shown(Reactions(items, liked.ravel(), np.ones(400), items.rows), -scores.ravel(), [5])
    some = liked.any(1)
    assert np.divide(*found["ndcg", 5]) == pytest.approx(ndcg_score(liked[some], scores[some], k=5))
    assert np.divide(*found["auc", None]) == pytest.approx(np.mean(list(map(roc_auc_score, liked[some], scores[some]))))


def reranked(method, shard, scores=None):
    scores = np.linspace(1, 0, ITEMS) if scores is None else scores
    model = toys.factorised([[1.0]] * USERS, scores[:, None].tolist(), np.arange(ITEMS, 0, -1) ** 2, method=method)
    model.observe([shard])
    return model


@pytest.mark.parametrize(
    ("chooses", "rising", "debiased"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_random_traffic_chooses_the_knob_past_the_guard_only_where_it_is_sure(chooses, rising, debiased):
    chances = np.linspace(0.1, 0.6, ITEMS)[:: 1 if rising else -1]
    log = toys.shard([[0, 1, 2]] * USERS)  # which says that the most popular item is the best
    shard = replace(log, reactions=with_reactions(chances, 8).reactions)
    epoch = Validation(protocol(Part.VALIDATION, chooses), Selection(), 0.05).epoch(
        reranked("penalty", shard), [shard], 1, None, 0
    )
    assert (epoch.by_likes, epoch.plain < 0.5, epoch.guarded >= epoch.floor) == (chooses, debiased, True)


def test_the_item_term_finds_quality_and_no_fold_judges_what_it_taught():
    chances = np.where(np.arange(ITEMS) % 8 == 7, 0.7, 0.2)
    shard = with_reactions(chances, 8)
    model = reranked("quality", shard)
    assert set(np.argsort(toys.scores(model, 1.0))[-5:]) == set(np.flatnonzero(chances > 0.5))

    for fold in (2, TEST_FOLD):
        own = shard.reactions
        flipped = replace(shard, reactions=replace(own, liked=np.where(own.folds == fold, 1 - own.liked, own.liked)))
        other = reranked("quality", flipped).costs
        same = [torch.equal(other.without(each), model.costs.without(each)) for each in range(5)]
        assert same == [fold in (each, TEST_FOLD) for each in range(5)]


def test_a_final_fit_inherits_the_item_term_by_item():
    chances = np.where(np.arange(ITEMS) == 30, 0.9, 0.2)
    evaluated, misleading = reranked("quality", with_reactions(chances, 8)), with_reactions(chances[::-1].copy(), 8)
    final = toys.factorised([[1.0]] * USERS, [[0.0]] * ITEMS, np.ones(ITEMS), method="quality")
    final.costs.inherit(evaluated.costs, np.append(np.arange(1, ITEMS), -1))
    final.observe([misleading])
    assert np.argmax(toys.scores(final, 1.0)) == 29


def test_centring_takes_off_what_everyone_gets():
    model = toys.factorised([[1.0, 1], [1, -1]], [[5.0, 0], [0, 1], [2, -1]], [1, 1, 1], method="centring")
    model.observe([toys.shard([[0], [0]])])
    assert toys.scores(model, 0.5) == pytest.approx([2.5, 1, 0])


@pytest.mark.parametrize(("method", "level"), [("feedback", 0.5), ("feedback_ips", 0.2), ("feedback_dr", 0.2)])
def test_the_feedback_methods_rank_skipped_items_down_and_the_weighted_ones_reach_the_random_like_rate(method, level):
    """Each user is shown six of twelve items, and takes the three that are even."""
    rng = np.random.default_rng(0)
    taken, skipped = ([(2 * rng.permutation(6)[:3] + odd).tolist() for _ in range(200)] for odd in (0, 1))
    shown = Ragged.from_lists([[0]] * 200)
    reactions = Reactions(shown, (np.arange(200) % 5 == 0).astype(float), np.ones(200), 0 * shown.rows)
    shard = replace(toys.shard(taken, [[0] * 3] * 200), skipped=Ragged.from_lists(skipped), reactions=reactions)
    model = toys.factorised([[0.0]] * 200, [[0.0]] * 12, np.ones(12), method=method, negatives=4)
    trainer = toys.trainer(model, shards=[shard], learning_rate=0.02, batch_size=600)
    batch = next(trainer.stream.epoch(1, toys.CPU))
    at_the_start = []
    for shift in (-0.1, 0, 0.1):  # the best constant score is the like rate that the loss stands for
        model.head.item_bias.data.fill_(shift)
        at_the_start.append(model(batch, batch.live.sum()).item())
    assert (model.head._like_rate, at_the_start[0]) == pytest.approx((level, at_the_start[2]), rel=1e-4)
    for epoch in range(40):
        trainer.train(trainer.stream.epoch(epoch, toys.CPU))
    scores = np.array(toys.scores(model))
    assert scores[::2].min() > scores[1::2].max()


def test_a_knob_that_halves_the_listed_items_is_not_chosen_however_well_it_is_liked():
    likes, users = Means.empty(3), np.arange(4000)
    likes.count(users, np.array([users % 10 < tenths for tenths in (2, 4, 6)], dtype=float), np.ones(len(users)))
    figures = (0, 1, 2), [Estimate(1)] * 3, list(map(Estimate, (0.3, 0.2, 0.1)))
    assert choose_knob(toys.EPOCH, *figures, 0.03, likes=likes.estimates(), listed=[100, 90, 60]).knob == 2
    assert choose_knob(toys.EPOCH, *figures, 0.03, likes=likes.estimates(), listed=[100, 90, 40]).knob == 1
