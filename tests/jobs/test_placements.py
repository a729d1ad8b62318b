"""Placements, on a shop whose baskets hold a pasta and its sauce, in memory and from a lake."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tailwise
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.sales import fit_sales
from tailwise.recmodels.placements.baskets import LARGEST, by_basket, last_basket, starts_basket
from tailwise.recmodels.placements.sales import counted_from, load_sales
from tailwise.recmodels.policy.policy import SALES
from tests.jobs.service import asked, caught_up, serving
from tests.jobs.store import as_lists

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DAY, DAYS, KINDS = 86_400, 100, 30


def shop():
    """Pasta n goes with sauce n. Everyone has a staple, a fad comes in the last week, and a past one has gone."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(4000):
        user, day, kind = rng.integers([200, DAYS, KINDS]).tolist()
        items = [f"pasta{kind}", f"sauce{kind}", *[f"staple{user % 20}"] * (rng.random() < 0.6)]
        items += ["fad"] * (day >= DAYS - 7) + ["past"] * (day < 50)
        start = 1_700_000_000 + day * DAY + rng.integers(DAY - 600)
        rows += [(f"u{user}", item, int(start + 60 * n)) for n, item in enumerate(items)]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row").sort("time")


LOG = shop()
ITEMS = pl.DataFrame({"sku": [*LOG["item"].unique().sort(), "unsold"]}).with_columns(
    category=pl.col("sku").str.extract(r"([a-z]+)"), in_stock=pl.col("sku") != "sauce7"
)
MODEL = {"model.backbone": "itemknn", "ray.cpus": 1, "shards.at_least": 2, "gate.popular_loss": None}
SETTINGS = MODEL | {
    "rules": {"available": "in_stock", "most_per": {"category": 3}},
    "items.kinds": {"in_stock": "unused"},
}
SETTINGS |= {"placements.sauces": {"kind": "trending", "k": 24, "filter": {"category": "sauce"}}}
SETTINGS |= {"placements.plain": {"most_per": {}, "exclude_seen": False}}


@pytest.fixture(scope="module")
def model():
    return tailwise.fit(LOG, SETTINGS, items=ITEMS)


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    root = tmp_path_factory.mktemp("shop") / "lake"
    tailwise.open(root, SETTINGS, spark=spark).run(LOG, items=ITEMS, publish=True)
    return root


def listed(model, user="u3", k=None, **options):
    return model.recommend(user, k, **options)["item_id"].to_list()


def test_events_within_half_an_hour_of_each_other_are_a_basket():
    events = Ragged(np.arange(6), np.array([0, 4, 4, 6]), np.array([0, 1800, 3601, 3700, 3700, 9000]))
    assert starts_basket(events).tolist() == [True, False, True, False, True, True]
    assert last_basket(events).tolist() == [False, False, True, True, False, True]
    untimed = Ragged.from_lists([range(LARGEST + 5)])
    assert (np.flatnonzero(starts_basket(untimed)).tolist(), last_basket(untimed).sum()) == ([0, 5], LARGEST)


def test_an_order_is_a_basket_however_its_rows_lie_and_events_without_one_go_by_time():
    times, orders = np.array([0, 0, 0, 9000, 9001, 9002, 20_000, 0]), np.array([7, 8, 7, 8, 0, 0, 0, 7])
    events = by_basket(Ragged(np.arange(8), np.array([0, 7, 8]), times, baskets=orders))
    baskets = np.split(events.values, np.flatnonzero(starts_basket(events))[1:])
    assert [own.tolist() for own in baskets] == [[0, 2], [1, 3], [4, 5], [6], [7]]


def test_orders_tell_what_goes_together_where_times_cannot(spark, tmp_path):
    """Everyone has ordered everything, on one date, and the orders' rows are mixed."""
    orders = [(f"u{order % 40}", order // 40, order) for order in range(40 * KINDS)]
    rows = [
        (user, f"{name}{kind}", 1_700_000_000, order) for user, kind, order in orders for name in ("pasta", "sauce")
    ]
    log = pl.DataFrame(rows, ["user", "item", "time", "invoice"], orient="row").sample(fraction=1, shuffle=True, seed=0)
    log, settings = log.with_row_index("sequence"), MODEL | {"input.basket": "invoice"}

    def matches(lists):
        return sum(own == [f"sauce{kind}"] for kind, own in enumerate(lists))

    def of(model):
        return ([*model.similar(f"pasta{n}", 1, placement="bought_together")["similar_item_id"]] for n in range(KINDS))

    tailwise.fit(log, settings).save(tmp_path / "model")
    assert matches(of(tailwise.load(tmp_path / "model"))) == KINDS > 2 * matches(of(tailwise.fit(log, MODEL)))
    (lake := tailwise.open(tmp_path / "lake", settings, spark=spark)).run(log)
    stored = lake.recommender()
    assert matches([*dict(stored.similar(f"pasta{n}", 1, placement="bought_together"))] for n in range(KINDS)) == KINDS


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("histories", [[[0]], [[0], [1], []], [[0, 0, 0]], [[2, 1, 0]], [[]], []])
def test_sales_are_counted_from_any_log_and_stored_whole(histories, timed, tmp_path):
    events = Ragged.from_lists(histories)
    events = replace(events, times=np.zeros_like(events.values) if timed else None)
    sales = fit_sales(events, pa.array(list("abc")), 0)
    write_whole(tmp_path / SALES, sales.to_bytes("d"))
    nothing, found = Ragged.from_lists([[]]), []
    for own in (sales, load_sales(tmp_path)):
        items, features = own.candidates(Ragged.from_lists([[0]]), nothing, nothing, np.zeros(3, bool), 5)
        found.append(dict(zip(items.values, own.ranker(features).tolist(), strict=True)))
    assert (found[0].keys(), np.isfinite([*found[0].values()]).all()) == ({1, 2}, True)
    assert (found[1], counted_from(tmp_path)) == (pytest.approx(found[0]), "d")


def test_a_pasta_is_bought_with_its_sauce_and_is_like_other_pastas(model):
    pastas = [f"pasta{n}" for n in range(KINDS)]
    together = model.similar(pastas, 1, placement="bought_together")["similar_item_id"].to_list()
    assert [item == f"sauce{n}" for n, item in enumerate(together)] == [n != 7 for n in range(KINDS)]
    alike = model.similar(pastas)["similar_item_id"]
    assert (len(alike), alike.str.starts_with("pasta").all()) == (10 * KINDS, True)


def test_a_basket_is_completed_by_its_items_and_by_its_users_habits(model):
    basket = ["pasta1", "pasta2", "no such item"]
    rows = model.recommend("u3", 4, placement="bought_together", basket=basket, explain=True)
    assert {"sauce1", "sauce2", "staple3"} < set(rows["item_id"])
    assert dict(rows["item_id", "reason"].iter_rows())["sauce2"] == "bought together with pasta2"
    assert "staple3" not in listed(model, "a stranger", 3, placement="bought_together", basket=basket)
    visitor = model.recommend_histories({"a stranger": basket}, placement="bought_together")
    assert visitor.equals(model.recommend("a stranger", placement="bought_together", basket=basket))
    staples = listed(model, "a stranger", 20, placement="bought_together", basket=basket, filter={"category": "staple"})
    assert len(set(staples)) == 20


def test_trending_and_new_go_by_time_under_a_model_that_does_not(model):
    assert (listed(model, "a stranger")[0], listed(model, placement="trending")[0]) == ("past", "fad")
    assert listed(model, "a stranger", placement="new") == ["fad", "unsold"]
    narrowed = model.recommend("u3", 1, placement="trending", filter={"category": "fad"}, explain=True)
    assert narrowed["reason"].to_list() == ["trending in fad"]
    assert listed(model, "a stranger", placement="new", filter={"category": "unsold"}) == ["unsold"]


def test_buy_again_holds_only_the_users_own_items_and_discover_none(model):
    had = dict(LOG.group_by("user").agg("item").iter_rows())
    again, new = (
        as_lists(model.recommend_all(placement=name, exclude_seen=False)) for name in ("buy_again", "discover")
    )
    assert again.keys() == new.keys() == had.keys()
    assert all({*again[user]} <= {*own} - {"sauce7"} and not {*new[user]} & {*own} for user, own in had.items())
    assert np.mean([items[0] == f"staple{int(user[1:]) % 20}" for user, items in again.items()]) > 0.8
    assert listed(model, "a stranger", placement="buy_again") == []


def test_a_placement_has_its_own_length_and_rules_but_never_lists_what_is_sold_out(model, tmp_path):
    sauces = listed(model, placement="sauces")
    assert (len(sauces), {item[:5] for item in sauces}, "sauce7" in sauces) == (24, {"sauce"}, False)
    assert listed(model, k=5, placement="sauces", page=2) == sauces[5:10]
    most = [
        max(pl.Series(listed(model, k=20, placement=name)).str.slice(0, 5).unique_counts())
        for name in ("for_you", "plain")
    ]
    assert most[0] == 3 < most[1]
    model.save(tmp_path / "model")
    for other in (tailwise.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert listed(other, placement="sauces") == sauces


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"placements.mugs.filter": {"colour": "red"}}, "placements.mugs: the filter names the column 'colour'"),
        ({"placements.mugs.most_per": {"brand": 1}}, "placements.mugs: most_per names the column 'brand'"),
        ({"placements.mugs.kind": "popular"}, "placements.mugs.kind"),
        ({"placements.mugs.length": 3}, "placements.mugs.length"),
        ({"placements.for_you.k": 3}, "for_you is the run's own list"),
    ],
)
def test_a_wrong_placement_is_refused_before_any_training(settings, cause):
    with pytest.raises(tailwise.InputError, match=cause):
        tailwise.fit(LOG, SETTINGS | settings, items=ITEMS)


def test_unknown_items_and_empty_requests_give_empty_lists(model):
    for name in ("similar", "bought_together"):
        assert model.similar(["no such item"], placement=name).is_empty()
        assert model.recommend([], placement=name, explain=True).is_empty()
        assert (
            listed(model, placement=name, filter={"category": []}, boost=[{"filter": {}, "by": 2}], explain=True) == []
        )


def test_a_wrong_name_is_refused(model):
    with pytest.raises(tailwise.InputError, match="no placement 'mugs'; choose among for_you, "):
        listed(model, placement="mugs")
    with pytest.raises(tailwise.InputError, match="of the kind similar or bought_together"):
        model.similar("pasta1", placement="trending")


def test_the_table_holds_each_placement_as_python_lists_it_and_loses_a_blocked_item(model, lake, spark, tmp_path):
    opened = tailwise.open(shutil.copytree(lake, tmp_path / "lake"), spark=spark)
    rows, stored = pl.DataFrame(opened.table("placements")).sort("rank"), opened.recommender()
    for name in ("discover", "buy_again", "plain"):
        assert as_lists(rows.filter(placement=name)) == as_lists(model.recommend_all(placement=name))
    for name in ("trending", "new", "sauces"):
        own = rows.filter(placement=name)
        assert (own["item_id"].to_list(), own["user_id"].count()) == (listed(model, "a stranger", placement=name), 0)
    for name in ("similar", "bought_together"):
        own = dict(rows.filter(placement=name).group_by("for_item_id").agg("item_id").iter_rows())
        assert own == {item: found for item in ITEMS["sku"] if (found := [*dict(stored.similar(item, placement=name))])}
    opened.block("sauce1")
    tailwise.open(tmp_path / "lake", MODEL | {"placements.similar.table": False}, spark=spark).recommend()
    after = pl.DataFrame(opened.table("placements"))
    assert set(rows["placement"]) - set(after["placement"]) == {"similar"}
    assert ("sauce1" in rows["item_id"], "sauce1" in after["item_id"]) == (True, False)


def test_a_run_measures_each_placement_on_test_events_that_its_counts_have_not_seen(lake, spark):
    """The fad begins within the test part, so only counts that had leaked would list it."""
    found = tailwise.open(lake, SETTINGS, spark=spark).run()["placements"]
    assert found.keys() >= {"discover", "buy_again", "trending", "similar", "bought_together", "sauces", "plain"}
    assert (
        found["bought_together"]["ndcg"] > 0.4 > 0.15 > max(found["trending"]["ndcg"], found["trending"]["rival_ndcg"])
    )
    assert found["buy_again"]["ndcg"] == pytest.approx(found["buy_again"]["rival_ndcg"], rel=0.1)
    assert (found["sauces"]["items"], found["sauces"]["rival_items"]) == (10, 10)


def test_an_items_audience_has_not_had_it_and_has_had_what_goes_with_it(spark, tmp_path):
    """Some users have taken a pasta and never its sauce. With few neighbours, only that pasta speaks for the sauce."""
    log = LOG.filter(~(pl.col("user").str.ends_with("7") & (pl.col("item") == "sauce4")))
    settings = MODEL | {"model.itemknn.neighbours": 3, "model.method": "none"}
    (lake := tailwise.open(tmp_path / "lake", settings, spark=spark)).run(log)
    had = {item: set(log.filter(item=item)["user"]) for item in ("pasta4", "sauce4")}
    likely = had["pasta4"] - had["sauce4"]
    for found in (tailwise.fit(log, settings).audience(["sauce4"], 20), pl.DataFrame(lake.audience(["sauce4"], 20))):
        assert (found["rank"].to_list(), set(found["user_id"]) & had["sauce4"]) == (list(range(1, 21)), set())
        assert set(found["user_id"]) > likely != set()  # of over a hundred who lack it
    with pytest.raises(tailwise.InputError, match="has the item 'no such item'"):
        lake.audience("no such item")


@pytest.mark.slow
def test_a_lake_serves_them_in_python_and_over_http_and_a_new_one_is_a_release(model, lake, spark, tmp_path):
    root = shutil.copytree(lake, tmp_path / "lake")
    opened, own = tailwise.open(root, spark=spark), LOG.filter(user="u3")
    stored, history = opened.recommender(), {"history": own["item"].to_list(), "times": own["time"].to_list()}
    with serving(root) as client:
        for name in ("discover", "buy_again", "trending", "new", "similar", "bought_together", "sauces", "plain"):
            answer = asked(client, user_id="u3", placement=name)
            assert answer == list(dict(stored.recommend(**history, placement=name)))
            assert name == "bought_together" or answer == listed(model, placement=name)
        assert asked(client, "/similar", item_id="pasta1", placement="bought_together")[0] == "sauce1"
        body = {"user_id": "u3", "placement": "bought_together", "basket": ["pasta1"], "explain": True}
        reasons = {item["item_id"]: item["reason"] for item in client.post("/recommend", json=body).json()["items"]}
        assert reasons["sauce1"] == "bought together with pasta1"
        assert client.post("/recommend", json={"placement": "pastas"}).status_code == 422

        pastas = {"placements.pastas": {"filter": {"category": "pasta"}, "k": 2}, "placements.plain": None}
        tailwise.open(root, MODEL | pastas, spark=spark).recommend()
        assert [row["status"] for row in opened.status()["releases"]] == ["replaced", "current"]
        opened.block("sauce1")
        caught_up(client)
        assert [len(asked(client, placement=name)) for name in ("pastas", "sauces")] == [2, 24]
        assert client.post("/recommend", json={"placement": "plain"}).status_code == 422
        assert "sauce1" not in asked(client, "/similar", item_id="pasta1", placement="bought_together")
        opened.rollback()
        caught_up(client)
        assert client.post("/recommend", json={"placement": "pastas"}).status_code == 422
