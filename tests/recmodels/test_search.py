"""The search, on a simulated shop held in memory."""

from dataclasses import replace

import numpy as np
import pytest

from tailwise.recmodels.search.sample import Sample
from tailwise.recmodels.search.search import search
from tailwise.recmodels.settings.evaluation import EvaluateSettings, Selection
from tailwise.recmodels.settings.training import TrainSettings
from tests.jobs import arrivals
from tests.recmodels import toys

QUICK = TrainSettings(epochs=1)
UNHURRIED = 3600


def sample(rows, most_events=10**6):
    cuts, by_user = [rows[len(rows) * tenths // 10][2] for tenths in (8, 9)], {}
    for user, item, time in rows:
        by_user.setdefault(user, []).append((int(item[1:]), time))
    items, times = ([[event[n] for event in events] for events in by_user.values()] for n in (0, 1))
    parts = [np.searchsorted(cuts, own, side="right").tolist() for own in times]
    shard = replace(toys.shard(items, parts), times=np.concatenate(times))
    popularity = toys.popularity(np.bincount(shard.train.values, minlength=480))
    return Sample.of([shard], popularity, toys.protocol(items=480), most_events)


@pytest.fixture(scope="module")
def events():
    return arrivals.events()


@pytest.fixture(scope="module")
def chosen(events):
    return search(sample(events), QUICK, UNHURRIED)


def test_it_debiases_within_the_guard_and_a_wider_guard_spreads_the_lists_further(events, chosen):
    account, wider = chosen.account, search(sample(events), replace(QUICK, guard=0.3), UNHURRIED).account
    assert 3 * account["most_popular"]["ndcg"] < 0.95 * account["undebiased"]["ndcg"] <= account["chosen"]["ndcg"]
    assert wider["chosen"]["gini"] < account["chosen"]["gini"] < account["undebiased"]["gini"]
    assert chosen.model.blend.trend > 0


def test_an_unweighted_select_gives_up_no_accuracy_for_spread(events, chosen):
    plain = search(sample(events), replace(QUICK, select=Selection(weighting="none")), UNHURRIED).account
    assert plain["chosen"]["ndcg"] >= plain["undebiased"]["ndcg"]
    assert plain["chosen"]["ndcg"] > chosen.account["chosen"]["ndcg"]


def test_test_events_have_no_say(events, chosen):
    cut = len(events) * 9 // 10
    other = search(sample(events[:cut] + [(user, "i0", time) for user, _, time in events[cut:]]), QUICK, UNHURRIED)
    assert (other.model, other.account["trials"]) == (chosen.model, chosen.account["trials"])


def test_repeats_are_recommended_where_people_repeat_unless_that_is_forbidden(chosen):
    groceries = sample(arrivals.events(repeats=0.5))
    free, forbidden = (search(groceries, QUICK, 0, exclude_seen=each) for each in (None, True))
    assert (chosen.exclude_seen, free.exclude_seen, forbidden.exclude_seen) == (True, False, True)
    assert free.model.blend.seen > 0 == forbidden.model.blend.seen


def test_with_no_time_it_still_gives_a_model_and_says_what_it_skipped(events):
    choice = search(sample(events), QUICK, 0)
    assert [trial["name"] for trial in choice.account["trials"] if trial["ndcg"] is not None] == ["itemknn"]
    assert choice.model.title == "itemknn/penalty"


def test_a_sequential_model_wins_where_only_the_order_tells():
    rng = np.random.default_rng(0)
    walks = [
        (user, start, rng.choice([-1, 1]), rng.integers(10**6)) for user, start in enumerate(rng.integers(60, size=900))
    ]
    rows = [
        (f"u{u}", f"i{(start + way * n) % 60}", begin + 50_000 * n) for u, start, way, begin in walks for n in range(6)
    ]
    walked = sample(sorted(rows, key=lambda row: row[2]))
    protocol = replace(walked.held_out, settings=EvaluateSettings(targets="next"))
    choice = search(replace(walked, held_out=protocol), TrainSettings(epochs=8), UNHURRIED)
    assert choice.model.sequential
    assert choice.account["undebiased"]["ndcg"] > 0.9


def test_a_sample_holds_whole_users_and_only_its_own_training_items(events):
    whole, part = sample(events), sample(events, 2000)
    assert 1600 < part.events < 2400
    assert part.popularity.count.min() > 0
    assert part.shards[0].train.values.max() == part.items - 1 < whole.items - 1
    assert np.array_equal(part.shards[0].items.lengths, whole.shards[0].items.lengths[part.shards[0].users])
