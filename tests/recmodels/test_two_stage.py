"""The two-stage model's parts and its fit, on shops that are held in memory."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.choosing import Rankers
from tailwise.recmodels.fitting.cuts import Questions, cuts_of
from tailwise.recmodels.fitting.examples import Examples
from tailwise.recmodels.fitting.like_rates import dislikes_among
from tailwise.recmodels.fitting.rankers import calibrated, scores_of
from tailwise.recmodels.fitting.two_stage import TwoStageFit
from tailwise.recmodels.ranking.ranked import Ranked
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.ranking.two_stage import TwoStage, prior_of
from tailwise.recmodels.retrieval.pair_sums import PairSums
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.trend import SCALES, Trend
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.settings.two_stage import TwoStageSettings
from tailwise.recmodels.sources.base import Excluded
from tests.jobs import arrivals
from tests.recmodels import toys

SPARSE = TwoStageSettings(sources=("follows", "neighbours", "history"))


def fitted(rows, settings=SPARSE, size=480):
    cuts, by_user = [rows[len(rows) * tenths // 10][2] for tenths in (8, 9)], {}
    for user, item, time in rows:
        by_user.setdefault(user, []).append((int(item[1:]), time))
    items, times = ([[event[n] for event in events] for events in by_user.values()] for n in (0, 1))
    parts = [np.searchsorted(cuts, own, side="right").tolist() for own in times]
    shard = replace(toys.shard(items, parts), times=np.concatenate(times))
    popularity = toys.popularity(np.bincount(shard.train.values, minlength=size))
    model, fit = TwoStage(ModelSettings(), 0, popularity), TwoStageFit(settings, TrainSettings(), 0)
    fit.fit(model, popularity, [shard], np.arange(size), toys.protocol(items=size))
    return model, fit.account


@pytest.fixture(scope="module")
def events():
    return arrivals.events()


def test_test_events_have_no_say(events):
    cut = len(events) * 9 // 10
    other = events[:cut] + [(user, "i0", time) for user, _, time in events[cut:]]
    (one, account), (two, same) = fitted(events), fitted(other)
    torch.testing.assert_close(one.state_dict(), two.state_dict(), rtol=0, atol=0)
    assert account == same


def test_lists_cost_candidates_and_not_the_catalogue(events, monkeypatch):
    ranker, scored, pairs = Ranker(fitted(events, size=50_000)[0]), [], Ranked.pairs
    monkeypatch.setattr(
        Ranked, "pairs", lambda self, items, rows: scored.append(items.numel()) or pairs(self, items, rows)
    )
    histories = Ragged.from_lists([[1, 9, 17], [2]])
    tops = ranker.tops(ranker.encode(np.array([-1, -1]), histories), histories, 10, [0.0, 1.0])
    assert [top.items.lengths.tolist() for top in tops] == [[10, 10]] * 2
    assert 20 < sum(scored) < 400


def test_a_narrow_filter_still_gives_a_full_list(events):
    ranker, histories = Ranker(fitted(events)[0]), Ragged.from_lists([[1, 9, 17]])
    closed = torch.arange(480) % 40 != 3
    found = ranker.encode(np.array([-1]), histories).best(Excluded(histories, closed), 10).items.values
    assert (len(found), set(found % 40)) == (10, {3})


def test_where_only_the_order_tells_what_follows_is_kept_and_listed_first():
    rng = np.random.default_rng(0)
    walks = enumerate(zip(rng.integers(200, size=1500), rng.integers(10**6, size=1500), strict=True))
    rows = [(f"u{u}", f"i{(start + n) % 200}", begin + 100_000 * n) for u, (start, begin) in walks for n in range(5)]
    model, account = fitted(sorted(rows, key=lambda row: row[2]), size=200)
    histories, ranker = Ragged.from_lists([[n, n + 1] for n in range(100)]), Ranker(model)
    firsts = ranker.top(ranker.encode(np.full(100, -1), histories), histories, 1, 0.0).items.values
    assert (firsts == np.arange(100) + 2).mean() > 0.9
    assert "follows" in model.names
    assert list(account["rankers"]) == ["discoveries"]


def examples(users, chance, seed):
    """Forty candidates a user, with the features of the trend, neighbours and ALS drawn at random."""
    rng, width = np.random.default_rng(seed), len(prior_of(["trend", "neighbours", "als"], False))
    x, rows = rng.normal(size=(40 * users, width)), np.repeat(np.arange(users), 40)
    hits = rng.random(len(x)) < 1 / (1 + np.exp(3 - chance(x)))
    ones = np.ones(len(x))
    return Examples(
        rows,
        torch.tensor(x).half(),
        hits * ones,
        ones.astype(int),
        ones,
        np.ones(users),
        np.bincount(rows, hits).astype(int),
    )


@pytest.mark.parametrize(
    ("users", "later", "network"),
    [(3000, 1, True), (3000, -1, False), (50, 1, False)],
    ids=["an interaction", "one that does not last", "few labels"],
)
def test_linear_weights_rank_where_labels_are_few_or_a_network_is_worse(users, later, network):
    learned = examples(users, lambda x: x[:, 6] + x[:, 4] * x[:, 5], 0)
    judged = examples(1000, lambda x: x[:, 6] + later * x[:, 4] * x[:, 5], 1)
    assert Rankers(toys.CPU, 0).network_wins(learned, judged, ["trend", "neighbours", "als"], "discoveries") == network


def test_a_source_that_adds_nothing_is_dropped():
    learned, judged = (examples(2000, lambda x: 1.5 * x[:, -3], seed) for seed in (0, 1))  # a feature of neighbours
    als, neighbours = Rankers(toys.CPU, 0).contributions(
        learned, judged, ["trend", "neighbours", "als"], ["als", "neighbours"], False
    )
    assert (als["kept"], neighbours["kept"], neighbours["gain"]["low"] > 1) == (False, True, True)


def test_labels_come_from_the_span_after_each_cut_and_a_session_gives_its_second_half():
    events = Ragged(np.arange(100_000) % 7, np.array([0, 100_000]), np.arange(100_000))
    for cut in (cuts := cuts_of(events, known := np.full(100_000, True), 3600)):
        before, after = cut.marks(events, known)
        assert events.times[before].max() + 1 == events.times[after].min()
        assert after.sum() == 3600
    assert len(cuts) == 8
    sessions = Ragged.from_lists([[1, 2, 3, 4], [5, 6]])
    early = np.array([False, False, False, False, True, False])
    asked = Questions.of(sessions, early, ~early, 7, 0)
    assert (asked.histories.values.tolist(), asked.targets.values.tolist()) == ([5, 1, 2], [6, 3, 4])


def test_a_dislike_undoes_a_hit_and_a_hit_undoes_a_skipped_impression():
    events = Ragged(np.arange(4), np.array([0, 4]), np.array([10, 20, 30, 40]))
    after = events.times > 10
    disliked = Ragged(np.array([5, 2, 1, 6, 7]), np.array([0, 5]), np.array([15, 25, 30, 35, 45]))
    asked = Questions.of(events, ~after, after, 9, 0)
    asked = asked.answered(dislikes_among(disliked, events.keep(after), 9), Ragged.from_lists([[3, 8]]))
    assert (asked.targets.values.tolist(), asked.refused.values.tolist()) == ([2, 3], [1, 6, 8])


def test_a_ranker_learns_what_people_say_no_to_and_its_chances_stay_those_of_a_hit():
    """One feature leads to hits. Another leads to as many, and to dislikes too."""
    plain = examples(3000, lambda x: x[:, 4] + x[:, 5], 0)
    disliked = (plain.features[:, 5].numpy() > 1) & (np.arange(len(plain.rows)) % 4 == 0) & ~plain.hits
    answered, ratios = replace(plain, gains=plain.gains - disliked), []
    for own in (plain, answered):
        ranker = calibrated(
            Rankers(toys.CPU, 0).trained(own, ["trend", "neighbours", "als"], "discoveries", False), own
        )
        ratios.append(ranker.linear.weight[0, 5].item() / ranker.linear.weight[0, 4].item())
        assert torch.tensor(scores_of(ranker, own)).sigmoid().sum() == pytest.approx(own.hits.sum(), rel=0.02)
    assert ratios[1] < 0.7 < 0.9 < ratios[0]


def test_dislikes_count_against_an_item_and_one_busy_user_does_not_own_the_trend():
    crowd = Ragged.from_lists([[0, 1]] * 30 + [[2] * 500])
    past = Past(replace(crowd, times=np.arange(560)), 3, 0.1, np.array([1] * 20))
    (trend := Trend(toys.popularity(past.counts))).fit(past)
    liked, disliked, _ = trend.table @ torch.tensor(Trend.prior[: trend.table.shape[1]])
    assert liked > disliked + 0.3
    assert trend.table[0, 0] > trend.table[2, 0] + 2


def test_an_item_counts_as_new_only_as_far_as_users_vouch_for_it():
    """Item 1 has just had its first sale, and item 2 its first fifty."""
    events = Ragged.from_lists([[0]] * 1000 + [[1]] + [[2]] * 50)
    past = Past(replace(events, times=np.minimum(np.arange(1051), 1000) * 60), 3, 0.1, np.arange(0))
    (trend := Trend(toys.popularity(past.counts))).fit(past)
    spans = trend.table[:, SCALES].exp()
    assert spans[2] < 0.05 < 1 < spans[1] < spans[0]


def test_posted_events_move_the_short_trends_most_and_the_lists_with_them(events):
    model = fitted(events)[0]
    before, rare = model.trend.table.clone(), int(model.trend.table[:, 1].argmin())
    model.trend.sold(np.full(20, rare), np.ones(20), span_events=2000)
    gains = (model.trend.table - before)[rare]
    assert (gains[0], gains[SCALES:].any(), (gains[1:SCALES].diff() > 0).all()) == (0, False, True)
    assert model.trend.table[:, :SCALES].exp().sum(0) == pytest.approx(before[:, :SCALES].exp().sum(0), rel=1e-4)
    assert rare in model.trend.best(1, Excluded(Ragged.from_lists([[]])), 5).values


def test_pair_sums_add_up_look_up_and_pass_over_what_is_excluded():
    rows, items, values = torch.tensor([0, 0, 0, 0, 2]), torch.tensor([3, 1, 3, 4, 0]), torch.tensor([1.0, 2, 4, 3, 8])
    sums = PairSums(3, 5, rows, items, values[:, None])
    assert sums.at(torch.tensor([0, 1, 2, 2]), torch.tensor([3, 3, 0, 4]))[:, 0].tolist() == [5, 0, 8, 0]
    best = sums.best(Excluded(Ragged.from_lists([[3, 5], [], []])), 1)
    assert (best.values.tolist(), best.lengths.tolist()) == ([4, 0], [1, 0, 1])
