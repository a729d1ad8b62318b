"""A request's filter, boosts, page and reasons, under the default model and under one that ranks every item."""

import math

import numpy as np
import polars as pl
import pytest

import tailwise
from tests.jobs import arrivals
from tests.jobs.store import as_lists, number

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOG = pl.DataFrame(arrivals.events(400, repeats=0.3), ["user", "item", "time"], orient="row")
ITEMS = pl.DataFrame({"n": range(500)}).select(
    sku=pl.format("i{}", "n"),
    category=pl.format("Shelf {}", pl.col("n") % 10),
    price=pl.format("${}.50", pl.col("n") % 37),
    size=pl.col("n") % 3 + 40.0,
    on_sale=pl.when(pl.col("n") % 4 == 0).then(pl.lit("Yes")).otherwise(pl.lit("no")),
    tags=pl.format("all|t{}", pl.col("n") % 7),
)
USERS = [*LOG["user"].unique().sort()[:20], "a stranger"]
RULES = {"rules.most_per": {"category": 3}, "ray.cpus": 1}


@pytest.fixture(scope="module")
def exact():
    return tailwise.fit(LOG, {"model.backbone": "als", "split.hold_out": False, "ray.cpus": 1}, items=ITEMS)


@pytest.fixture(scope="module")
def default():
    return tailwise.fit(
        LOG,
        RULES
        | {
            "model.backbone": "two_stage",
            "model.method": "none",
            "exclude_seen": "mostly",
            "model.two_stage.sources": ["neighbours", "history"],
        },
        items=ITEMS,
    )


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ({"category": " shelf 3"}, lambda n: n % 10 == 3),
        ({"category": ["Shelf 3", "Shelf 4"], "price": {"max": 5.5}}, lambda n: n % 10 in (3, 4) and n % 37 <= 5),
        ({"price": {"min": 30, "not": 31.5}}, lambda n: n % 37 >= 30 and n % 37 != 31),
        ({"size": 41, "on_sale": True}, lambda n: n % 3 == 1 and n % 4 == 0),
        ({"size": "41", "on_sale": False}, lambda n: n % 3 == 1 and n % 4 != 0),
        ({"tags": "t2", "category": {"not": ["Shelf 0"]}}, lambda n: n % 7 == 2 and n % 10 != 0),
        ({"category": "' OR 1=1 --"}, lambda n: False),
        ({"category": []}, lambda n: False),
    ],
)
def test_a_filter_keeps_just_its_items_in_their_order(exact, conditions, holds):
    everything, kept = (exact.recommend(USERS[0], 500, **each)["item_id"] for each in ({}, {"filter": conditions}))
    scores = dict(exact.recommend(USERS[0], 500)["item_id", "score"].iter_rows())
    assert set(kept) == {item for item in everything if holds(number(item))}
    assert (np.diff([scores[item] for item in kept]) < 1e-5).all()


def test_a_category_page_is_full_though_the_home_page_has_three_of_each_category(default):
    home, shelf = (as_lists(default.recommend(USERS, 24, **each)) for each in ({}, {"filter": {"category": "Shelf 3"}}))
    assert max(np.bincount([number(item) % 10 for item in items]).max() for items in home.values()) == 3
    assert [[number(item) % 10 for item in items] for items in shelf.values()] == [[3] * 24] * len(USERS)
    others = as_lists(default.recommend(USERS, 24, filter={"category": {"not": "Shelf 3"}}))
    assert max(np.bincount([number(item) % 10 for item in items]).max() for items in others.values()) == 3


def test_boosts_give_the_best_items_by_the_boosted_scores(exact):
    boost = [{"filter": {"on_sale": True}, "by": 3}, {"filter": {"size": 40}, "by": 0.2}]
    for user in USERS[:3]:
        plain, boosted = exact.recommend(user, 500), exact.recommend(user, 10, boost=boost)
        numbers = np.array([number(item) for item in plain["item_id"]])
        scores = plain["score"].to_numpy() + math.log(3) * (numbers % 4 == 0) + math.log(0.2) * (numbers % 3 == 0)
        assert boosted["score"].to_list() == pytest.approx(np.sort(scores)[::-1][:10], abs=1e-5)
        assert set(boosted["item_id"]) != set(plain["item_id"][:10])


def test_a_boost_reaches_items_that_were_no_candidates_and_lets_no_more_repeats_in(default):
    rare = {"price": {"min": 36}}
    lists = as_lists(default.recommend(USERS, boost=[{"filter": rare, "by": 1e6}]))
    assert np.mean([number(item) % 37 == 36 for items in lists.values() for item in items]) > 0.9
    had = dict(LOG.group_by("user").agg("item").iter_rows())
    mild = as_lists(default.recommend(USERS[:-1], boost=[{"filter": {"on_sale": True}, "by": 1.1}]))
    assert max(len({*items} & {*had[user]}) for user, items in mild.items()) == 3


def test_pages_share_no_item_and_each_keeps_the_rules(default):
    pages = [as_lists(default.recommend(USERS, page=page)) for page in (1, 2, 3)]
    assert pages[0] == as_lists(default.recommend(USERS))
    for user in USERS:
        assert len({item for page in pages for item in page[user]}) == 30
        assert max(np.bincount([number(item) % 10 for item in page[user]]).max() for page in pages) <= 3


def test_pages_go_through_a_filter_to_its_end(exact):
    asked = {"filter": {"category": "Shelf 3"}, "exclude_seen": False}
    pages = [exact.recommend(USERS[0], 24, page=page, **asked)["item_id"].to_list() for page in (1, 2, 3, 4)]
    assert [len(page) for page in pages] == [24, 24, 2, 0]
    assert {item for page in pages for item in page} == {f"i{n}" for n in range(3, 500, 10)}


def test_they_combine_with_a_cap_and_with_exploring():
    settings = {"model.backbone": "als", "split.hold_out": False, "recommend": {"max_exposure": 30, "explore": 0.1}}
    model = tailwise.fit(LOG, settings | RULES, items=ITEMS)
    asked = {"filter": {"on_sale": False}, "boost": [{"filter": {"size": 40}, "by": 2}]}
    first, second = (model.recommend_all(5, page=page, explain=True, **asked) for page in (1, 2))
    assert first["explored"].equals(first["reason"].eq_missing("drawn at random"))
    for rows in (first, second):
        numbers = np.array([number(item) for item in rows["item_id"]])
        assert (len(rows), np.bincount(numbers).max(), (numbers % 4 == 0).any()) == (
            5 * LOG["user"].n_unique(),
            30,
            False,
        )
        assert (rows["explored"].any(), np.mean(numbers % 3 == 0) > 0.5) == (True, True)
    assert first.join(second, ["user_id", "item_id"]).is_empty()


def test_similar_items_take_all_three(exact):
    item = LOG["item"].mode()[0]
    plain = exact.similar(item, 400)
    cheap = [each for each in plain["similar_item_id"] if number(each) % 37 < 10]
    assert exact.similar(item, 4, filter={"price": {"max": 10}}, page=2)["similar_item_id"].to_list() == cheap[4:8]
    last = plain.filter(pl.col("score") > 0.01).row(-1, named=True)
    own = ITEMS.filter(sku=last["similar_item_id"]).drop("sku", "tags").row(0, named=True)
    boosted = dict(exact.similar(item, boost=[{"filter": own, "by": 1e6}])["similar_item_id", "score"].iter_rows())
    assert boosted[last["similar_item_id"]] == pytest.approx(last["score"] + math.log(1e6), rel=1e-4)


@pytest.mark.parametrize("name", ["default", "exact"])
def test_taking_away_the_item_that_a_reason_names_lowers_the_score(name, request):
    model, log = request.getfixturevalue(name), LOG.filter(pl.len().over("user") > 8, pl.col("user").is_in(USERS))
    rows = model.recommend_histories(log, explain=True)
    assert rows.drop("chance", "reason").equals(model.recommend_histories(log))
    rows = rows.with_columns(
        cause=pl.when(reason="you took it before")
        .then("item_id")
        .otherwise(pl.col("reason").str.extract(r"took (i.*)"))
    ).drop_nulls("cause")
    assert (rows["cause"] != rows["item_id"]).sum() > 3 * log["user"].n_unique()
    assert (rows["cause"] == rows["item_id"]).any() == (name == "default")
    for user, item, score, cause in rows["user_id", "item_id", "score", "cause"].sample(40, seed=0).iter_rows():
        without = log.filter(pl.col("item") != cause, user=user)
        assert model.recommend_histories(without, allow=[item])["score"].item() < score


def test_an_item_that_is_called_trending_loses_its_score_with_its_sales(default):
    rows = default.recommend(USERS[:-1], explain=True).filter(reason="trending")
    item = rows["item_id"].mode().sort()[0]
    users = rows.filter(item_id=item)["user_id"]
    sales = pl.col("item") == item
    quiet = tailwise.fit(LOG.filter(~sales | (sales.cum_sum() <= 2)), default.settings, items=ITEMS)
    before, after = (model.recommend(users, allow=[item]).sort("user_id")["score"] for model in (default, quiet))
    assert len(before) == len(after) > 0
    assert (after < before).all()


def test_a_chance_is_the_default_models_own_whatever_the_knob_and_the_boosts(default, exact):
    plain = default.recommend(USERS[:-1], 200, knob=0, explain=True).filter(
        pl.col("item_id").is_in(LOG["item"].implode())
    )
    assert plain["chance"].to_numpy() == pytest.approx(1 / (1 + np.exp(-plain["score"].to_numpy())), rel=1e-4)
    boosted = default.recommend(USERS[:-1], knob=0.5, boost=[{"filter": {"size": 40}, "by": 2}], explain=True)
    both = boosted.join(plain, ["user_id", "item_id"])
    assert (len(both) > 50, both["chance"].to_list()) == (True, pytest.approx(both["chance_right"].to_list(), rel=1e-4))
    strangers = [
        model.recommend("nobody", explain=True)["chance", "reason"].unique().rows() for model in (default, exact)
    ]
    assert strangers == [[(None, "trending")], [(None, "popular")]]
    assert exact.recommend(USERS[0], filter={"category": []}, explain=True).columns[-2:] == ["chance", "reason"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filter": "price < 5"}, "a filter is a dict"),
        ({"filter": {"colour": "red"}}, "names the column 'colour', but the catalogue has only category, "),
        ({"filter": {"price": {"below": 5}}}, "takes a value, a list of values, or min, max and not"),
        ({"filter": {"price": {"max": "5"}}}, "must be finite numbers"),
        ({"filter": {"price": {"max": math.nan}}}, "must be finite numbers"),
        ({"filter": {"category": {"max": 5}}}, "holds no number"),
        ({"filter": {"category": None}}, "takes text and numbers, not None"),
        ({"boost": {"filter": {}, "by": 2}}, "must be a list of at most 4"),
        ({"boost": [{"category": "Shelf 3"}]}, "a boost is a dict"),
        ({"boost": [{"filter": {}, "by": -1}]}, "`by` must be a number"),
        ({"page": 0}, "from 1 to 25"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(exact, options, cause):
    with pytest.raises(tailwise.InputError, match=cause):
        exact.recommend(USERS[0], **options)
