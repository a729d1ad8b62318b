"""The default model as a user meets it: repeats, visitors, the item in hand, and logs of other kinds."""

import time

import numpy as np
import pandas as pd
import pytest

import tailwise
from tests.jobs import arrivals, shop, store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"auto.minutes": 0.01, "ray.cpus": 1}


def frame_of(rows):
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def repeats(lists, events):
    """How many places of each user's list hold an item that they have had."""
    had = lists.merge(
        events[["user", "item"]].drop_duplicates(), left_on=["user_id", "item_id"], right_on=["user", "item"]
    )
    return had.groupby("user_id").size().reindex(lists.user_id.unique(), fill_value=0)


@pytest.fixture(scope="module")
def groceries():
    return frame_of(arrivals.events(repeats=0.5))


@pytest.fixture(scope="module")
def model(groceries):
    return tailwise.fit(groceries, QUICK)


def test_at_most_three_places_in_ten_are_repeats_unless_exclude_seen_says_otherwise(groceries, model):
    mixed, free, none = (
        repeats(model.recommend_all(**each), groceries)
        for each in ({}, {"exclude_seen": False}, {"exclude_seen": True})
    )
    assert (mixed.max(), none.max(), repeats(model.recommend_all(20), groceries).max()) == (3, 0, 6)
    assert free.mean() > 4 > mixed.mean() > 2


def test_the_mix_holds_under_floors_and_caps_too(groceries, model, tmp_path):
    settings = model.settings | {"recommend": {"max_exposure": 40, "min_exposure": 2}, "ray": {"cpus": 1}}
    settings["model"]["two_stage"] = {"sources": ["neighbours", "history"]}
    lists = tailwise.fit(groceries, settings).recommend_all()
    places = lists.item_id.value_counts().reindex(groceries.item.unique(), fill_value=0)
    assert (repeats(lists, groceries).max(), places.min(), places.max()) == (3, 2, 40)


def test_it_measures_each_job_beside_its_rival_and_says_what_each_source_added(model):
    jobs, account = model._card["overview"]["headline"]["test"]["jobs"], model._card["account"]
    assert jobs["discoveries"]["model"] > 2 * jobs["discoveries"]["rival"] > 0
    assert jobs["repeats"]["model"] > 0.95 * jobs["repeats"]["rival"] > 0
    assert {each["source"] for each in account["sources"] if each["gain"]} == {
        "dcr",
        "iid",
        "als",
        "follows",
        "neighbours",
    }
    assert min(account["spreading"]["changes"].values()) >= -0.05
    for words in ("SASRec with DCR", "three places in ten", "their own history", "stay live for"):
        assert words in repr(model)


def test_the_item_in_hand_is_not_listed(groceries, model):
    items = groceries.item[-20:].unique()
    lists = model.recommend_histories({item: ["i0", item, item] for item in items})
    assert len(lists) == 10 * len(items)
    assert not (lists.user_id == lists.item_id).any()
    free = model.recommend_histories({item: ["i0", item, item] for item in items}, exclude_seen=False)
    assert (free.user_id == free.item_id).sum() == len(items)


def test_a_visitor_gets_what_sells_now(groceries, model):
    listed, recent = set(model.recommend(["a visitor"]).item_id), groceries[-len(groceries) // 10 :]
    ever = set(groceries.item.value_counts().index[:10])
    assert recent.item.isin(listed).sum() > 1.5 * recent.item.isin(ever).sum()


def test_scores_are_the_log_odds_of_a_hit():
    events = frame_of(arrivals.events(2000, repeats=0.3))
    cut = events.time.quantile(0.9)
    given, later = events[events.time < cut], events[events.time >= cut]
    model = tailwise.fit(given, {"model.backbone": "two_stage", "model.two_stage.sources": ["neighbours", "history"]})
    lists = model.recommend(later.user[later.user.isin(given.user)].unique(), exclude_seen=False)
    hits = lists.merge(
        later[["user", "item"]].drop_duplicates(), left_on=["user_id", "item_id"], right_on=["user", "item"]
    )
    assert (1 / (1 + np.exp(-lists.score))).sum() == pytest.approx(len(hits), rel=0.2)


def test_the_same_input_and_seed_give_the_same_model_however_slow_the_clock_says_the_machine_is(
    groceries, model, monkeypatch
):
    for clock in (time.monotonic, time.perf_counter):
        monkeypatch.setattr(time, clock.__name__, lambda own=clock: 1000 * own())
    assert tailwise.fit(groceries, QUICK).recommend_all().equals(model.recommend_all())


def test_a_saved_model_gives_the_same_lists(model, tmp_path):
    model.save(tmp_path / "model")
    assert tailwise.load(tmp_path / "model").recommend_all().equals(model.recommend_all())


@pytest.mark.parametrize("settings", [QUICK, {"model.backbone": "itemknn"}], ids=["default", "named"])
def test_a_log_without_times_is_served_from_all_its_events(settings):
    events = frame_of(arrivals.events(150, 160))[["user", "item"]]
    events.loc[len(events)] = "u0", "only in test"
    counts = (stored := tailwise.fit(events, settings)._stored).model.popularity.count
    assert dict(zip(stored.item_ids.to_pylist(), counts, strict=True)) == events.item.value_counts().to_dict()


def test_news_gets_a_short_live_span_and_a_test_figure_that_tells_how_the_served_lists_do():
    rng, hours = np.random.default_rng(0), 24 * 12
    born, appeal = np.sort(rng.uniform(-12, hours, 600)), rng.lognormal(0, 1, 600)
    rows = []
    for hour in range(hours):
        chances = (born < hour) * appeal * 0.5 ** ((hour - born).clip(min=0) / 12)
        read = zip(rng.integers(3000, size=100), rng.choice(600, 100, p=chances / chances.sum()), strict=True)
        rows += [(f"u{user}", f"i{item}", shop.START + 3600 * hour + n) for n, (user, item) in enumerate(read)]
    whole, given, hidden = frame_of(rows), frame_of(rows[:-2880]), frame_of(rows[-2880:])
    model = tailwise.fit(whole, QUICK)  # whose test part is the hidden tenth
    live = model.settings["train"]["live_hours"]
    assert 2 <= live <= 12
    reported = model.metrics.query("split == 'test' and candidates == 'full' and weighting == 'none'")
    (recall,) = reported.query("group == 'all' and metric == 'recall' and k == 10").value

    hidden = hidden[hidden.time < hidden.time.min() + 3600 * live].drop_duplicates(["user", "item"])
    served = tailwise.fit(
        given, {"model.backbone": "two_stage", "model.two_stage.sources": [], "train.live_hours": live}
    )
    hits = served.recommend(hidden.user.unique()).merge(hidden.set_axis(["user_id", "item_id", "time"], axis=1))
    assert len(hits) > 0.9 * hidden.item.isin(given.item[-300:].value_counts().index[:10]).sum()  # three hours' best
    assert recall == pytest.approx(len(hits) / len(hidden), rel=0.15)


def test_it_follows_a_catalogue_its_rules_and_its_new_items():
    model = tailwise.fit(store.events(), QUICK | store.RULES, items=store.catalogue(), users=store.people())
    store.check_rules(store.as_lists(model.recommend_all()), store.events())
    new = [f"i{n}" for n in range(store.SOLD, store.SOLD + store.UNSOLD)]
    lists = store.as_lists(model.recommend_all(1, allow=new))
    assert np.mean([store.number(own[0]) % 4 == store.number(user) % 4 for user, own in lists.items()]) > 0.6


def test_a_tiny_log_with_nothing_held_out_still_gets_lists():
    events = pd.DataFrame({"user": list("aabbcc"), "item": list("xyyzzw")})
    lists = tailwise.fit(events, {"split.hold_out": False}).recommend_all(1)
    assert dict(zip(lists.user_id, lists.item_id, strict=True))["a"] == "z"
