from dataclasses import replace
from math import log2

import numpy as np
import pytest
import torch

from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.measure import measure
from tailwise.recmodels.evaluation.subjects import Listed, Scored, bestsellers
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources import base
from tailwise.recmodels.training.trainer import seeded_model
from tests.recmodels import toys
from tests.recmodels.toys import lists

FALLING = [9.0, 8, 7, 6, 5, 4, 3, 2, 1, 0]


def evaluated(head, shards, protocol):
    return table_of(Scored(Ranker(head)), shards, protocol)


def table_of(subject, shards, protocol):
    first, *others = (measure(subject, protocol, [shard], Selection(), every_metric=True) for shard in shards)
    table = sum(others, first).table
    return {tuple(key): value for key, value, _ in table.rows(protocol)}, table


def only_cases(shard, **rules):
    (cases,) = toys.protocol(Part.TEST, items=10, **rules).cases(shard)
    return cases


def test_a_whole_evaluation_by_hand():
    # Counts are 10, 9, ... 1. The test targets 3 and 8 rank second and fifth once the seen items are gone.
    shard = toys.shard([[0, 1, 3], [0, 1, 2, 3, 8], [4, 5]])
    metrics, tally = evaluated(toys.fixed_scores(FALLING), [shard], toys.protocol(Part.TEST, 10, ks=(2, 5)))
    assert (tally.users, tally.evaluated) == (3, 2)
    assert metrics["full", "none", "all", "ndcg", 5] == pytest.approx((1 / log2(3) + 1 / log2(6)) / 2)
    assert metrics["full", "ipw", "all", "hit_rate", 2] == pytest.approx((1 / 7) / (1 / 7 + 1 / 5))
    assert metrics["full", "none", "head", "mrr", 5] == 1 / 2
    assert metrics["full", "none", "tail", "mrr", 5] == pytest.approx(1 / 5)
    assert ("full", "none", "mid", "mrr", 5) not in metrics
    assert metrics["full", "none", "all", "average_popularity", 2] == (8 + 7 + 6 + 5) / 4
    assert metrics["full", "none", "all", "coverage", 2] == 0.4


@pytest.mark.parametrize(("average", "divisor"), [("evaluated", 1), ("all_users", 2), ("pid_iid", 4)])
def test_averages(average, divisor):
    protocol = toys.protocol(Part.TEST, 10, average=average)
    metrics, _ = evaluated(toys.fixed_scores(FALLING), [toys.shard([[0, 1, 2], [4]])], protocol)
    assert metrics["full", "none", "all", "recall", 5] == 1 / divisor


@pytest.mark.parametrize("score", [0.0, 0.7])
def test_a_model_that_scores_every_item_alike_hits_nothing(score):
    metrics, _ = evaluated(toys.fixed_scores([score] * toys.ITEMS), toys.tastes(), toys.protocol(Part.TEST))
    assert metrics["full", "none", "all", "hit_rate", 20] == metrics["sampled", "none", "all", "hit_rate", 20] == 0


def test_a_model_of_nans_is_refused_rather_than_ranked_first():
    with pytest.raises(NotFiniteError):
        Ranker(toys.fixed_scores([1.0, np.nan]))


def test_metrics_do_not_depend_on_how_users_are_divided():
    head = toys.model().head
    whole, _ = evaluated(head, toys.tastes(()), toys.protocol(Part.TEST))
    divided, _ = evaluated(head, toys.tastes((1, 50))[::-1], toys.protocol(Part.TEST))
    assert {"gini", "coverage"} <= {key[3] for key in whole}
    assert divided == pytest.approx(whole)


def test_sampled_negatives_belong_to_the_user_and_avoid_their_items():
    torch.manual_seed(1)
    alone = only_cases(toys.shard([[0, 1, 2]], users=[42]))
    torch.manual_seed(2)
    among = only_cases(toys.shard([[5, 6, 7], [0, 1, 2]], users=[7, 42]))
    assert np.array_equal(alone.negatives[0], among.negatives[1])
    assert set(alone.negatives[0]) == set(range(3, 10))


def test_several_targets_share_one_history_and_a_repeated_one_counts_once():
    shard = toys.shard([[0, 1, 5, 4, 5, 0]], parts=[[0, 1, 2, 2, 2, 2]])
    cases = only_cases(shard)
    assert (lists(cases.histories), lists(cases.targets)) == ([[0, 1]], [[4, 5]])
    repeats_allowed = only_cases(shard, exclude_seen=False)
    assert (lists(repeats_allowed.hidden), lists(repeats_allowed.targets)) == ([[]], [[0, 4, 5]])
    assert lists(only_cases(shard, validation_in_history=False).hidden) == [[0]]


def test_a_user_who_is_new_is_judged_from_the_first_half_of_their_events():
    shard = toys.shard([[3, 1, 4, 5, 9], [2], [0, 6, 7]], parts=[[2] * 5, [2], [0, 2, 2]])
    cases = only_cases(shard)
    assert (cases.users.tolist(), lists(cases.histories)) == ([2, -1], [[0], [3, 1, 4]])
    assert lists(cases.targets) == [[6, 7], [5, 9]]
    assert only_cases(shard, new_users=False).rows.tolist() == [2]
    following = only_cases(shard, targets="next")
    assert (lists(following.histories), lists(following.targets)) == ([[0, 6], [3, 1, 4, 5]], [[7], [9]])


def test_a_cold_item_is_a_miss_in_a_group_of_its_own_and_never_history_negative_or_listed():
    protocol = toys.protocol(Part.TEST, 12, ks=(2,), cold=2)
    shard = toys.shard([[0, 10, 1, 11], [0, 11]], parts=[[0, 1, 2, 2], [0, 2]])
    (cases,) = protocol.cases(shard)
    assert (lists(cases.histories), cases.negatives.max()) == ([[0], [0]], 9)
    rows = evaluated(toys.fixed_scores(FALLING), [shard], protocol)[1].rows(protocol)
    recall = {key.group: rest for key, *rest in rows if key[:2] + key[3:] == ("full", "none", "recall", 2)}
    assert recall == {"all": [0.25, 2], "head": [1, 1], "cold": [0, 2]}
    popular = measure(bestsellers(protocol.training_counts), protocol, [shard], Selection(k=2))
    assert popular.accuracy["none"][0].value == pytest.approx(1 / (1 + 1 / log2(3)) / 2)


def test_a_rankers_own_lists_measure_as_it_does_and_alone_have_no_sampled_rows_or_pru():
    scored = Scored(Ranker(toys.model().head))
    shards = [toys.shard([[user, 20 + user, 30, 31 + user] for user in range(20)], [[0, 2, 2, 2]] * 20)]
    own = Listed(lambda block, k: scored.answer(block, k).lists[0])
    exact, alone, backed = (
        table_of(each, shards, toys.protocol(Part.TEST))[0] for each in (scored, own, replace(own, scored=scored))
    )
    assert ("full", "none", "all", "pru", None) in exact
    assert backed == pytest.approx(exact)
    assert alone == pytest.approx({key: exact[key] for key in exact if key[0] == "full" and key[3] != "pru"})


def test_a_finished_list_can_hit_a_cold_item_and_an_item_that_the_dataset_lacks_takes_a_slot():
    protocol, shard = toys.protocol(Part.TEST, 12, ks=(3,), cold=2), toys.shard([[0, 11]], parts=[[0, 2]])
    metrics, _ = table_of(Listed(lambda block, k: Ragged.from_lists([[-1, 11, 4]])), [shard], protocol)
    assert metrics["full", "none", "cold", "mrr", 3] == 1 / 2
    assert metrics["full", "none", "all", "average_popularity", 3] == 8


def test_the_census_gives_every_user_and_event_one_heading():
    histories = [[0, 1, 1, 0, 9], [0], [3], [9, 4], [5, 5], [1, 2, 3]]
    parts = [[0, 2, 2, 2, 2], [0], [2], [1, 2], [0, 2], [2, 2, 2]]
    census = toys.protocol(Part.TEST, 10, cold=1).census(toys.shard(histories, parts))
    users, events = ({why: count for (of, why), count in census.items() if of == kind} for kind in ("users", "events"))
    assert users == {"evaluated": 2, "new": 1, "inactive": 1, "no_history": 1, "cold_history": 1, "repeats": 1}
    assert events == {"evaluated": 3, "cold": 1, "as_history": 2, "no_history": 1, "cold_history": 1, "repeats": 3}


def test_validation_knows_nothing_of_test():
    one, other = (next(toys.protocol(items=10).cases(toys.shard([[0, 1, test]]))) for test in (2, 9))
    assert (lists(one.histories), lists(one.targets)) == ([[0]], [[1]])
    assert np.array_equal(one.negatives, other.negatives)


def test_everyone_is_evaluated_unless_a_sample_is_asked_for():
    head = toys.model().head
    assert evaluated(head, toys.tastes(), toys.protocol())[1].evaluated == toys.USERS
    sampled = evaluated(head, toys.tastes(), toys.protocol(user_share=0.5))[1]
    assert 40 < sampled.users == sampled.evaluated < 80


def test_lists_are_short_or_empty_and_never_padded():
    ranker = Ranker(toys.fixed_scores(FALLING))
    seen = Ragged.from_lists([list(range(10)), [0, 1, 2, 4, 5, 6, 7, 9], [9]])
    top = ranker.top(ranker.encode(np.arange(3), seen), seen, 3, 0.0)
    assert lists(top.items) == [[], [3, 8], [0, 1, 2]]
    assert top.scores.tolist() == [6, 1, 9, 8, 7]


@pytest.mark.parametrize("backbone", ["sasrec", "mf"])
def test_blocks_give_the_ranks_and_lists_of_one_big_sort_for_every_knob(backbone, monkeypatch):
    monkeypatch.setattr(base, "ITEM_BLOCK", 7)
    trainer = toys.trainer(toys.model(backbone=backbone))
    trainer.run_epoch()
    head = trainer.model.head
    ranker = Ranker(head)
    histories, targets = [list(range(20)), [59], [30, 31]], [[21, 40, 58], [0], [7, 6]]
    hidden = Ragged.from_lists(histories)
    users = ranker.encode(np.arange(3), hidden)
    knobs = [0.0, 0.5, 30.0]
    everything = torch.arange(toys.ITEMS).repeat(3, 1)
    scores = [ranker.scores(users, knob).pairs(everything).detach() for knob in knobs]

    match, widths = head.match, []
    monkeypatch.setattr(head, "match", lambda users, items: widths.append(items.shape[-2]) or match(users, items))
    ranks = ranker.full_ranks(users, Ragged.from_lists(targets), hidden, knobs)
    for index, knob in enumerate(knobs):
        order = scores[index].argsort(descending=True).tolist()
        order = [[item for item in row if item not in seen] for row, seen in zip(order, histories, strict=True)]
        assert ranks[index].tolist() == [order[u].index(item) + 1 for u in range(3) for item in targets[u]]
        top = ranker.top(users, hidden, 10, knob)
        assert lists(top.items) == [row[:10] for row in order]
        assert top.scores == pytest.approx(scores[index][top.items.rows, top.items.values].numpy(), abs=1e-5)
    assert max(widths) == 7


@pytest.mark.parametrize("settings", [{"method": "none"}, {}, {"matching": "mlp"}, {"reranker": "penalty"}])
@pytest.mark.parametrize("knob", [0.0, 3.0])
@torch.no_grad()
def test_the_short_cuts_of_a_large_catalogue_are_exact(settings, knob):
    items, users = 3001, np.arange(20)
    model = seeded_model(ModelSettings(backbone="mf", width=8, **settings), 20, toys.popularity(np.arange(items)), 0)
    for table in model.head.tables.parameters():
        table.normal_(std=3)
    ranker, seen = model.ranker(), Ragged.from_lists([range(user, items, 3) for user in users])
    encoded = ranker.encode(users, seen)
    scores = ranker.scores(encoded, knob).pairs(torch.arange(items).repeat(20, 1))
    scores[seen.rows, seen.values] = -torch.inf
    order = scores.argsort(descending=True)
    assert lists(ranker.top(encoded, seen, 5, knob).items) == order[:, :5].tolist()

    targets = Ragged.from_lists(order[users, users**2][:, None].tolist())
    ranks = ranker.full_ranks(encoded, targets, seen, [knob], limit=10)[0]
    assert np.minimum(ranks, 11).tolist() == [1, 2, 5, 10] + [11] * 16
