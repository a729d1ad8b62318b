"""The default model's spreading as a user meets it: more items sold, likes, new items, value and the report."""

import re

import numpy as np
import pandas as pd
import pytest

import tailwise
from tailwise.jobs.analysis.report import report
from tailwise.jobs.run import run
from tailwise.pipelines.errors import InputError
from tests.jobs import arrivals, shop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PRICED = {"model.backbone": "two_stage", "model.reranker": "prices", "ray.cpus": 1}
PRICED |= {"model.two_stage.sources": ["neighbours", "history"], "exclude_seen": "mostly"}
EVENTS = pd.DataFrame(arrivals.events(2500, 900, repeats=0.3), columns=["user", "item", "time"])
GIVEN, LATER = (
    EVENTS[own] for own in (EVENTS.time < EVENTS.time.quantile(0.9), EVENTS.time >= EVENTS.time.quantile(0.9))
)
NUMBERS = np.arange(940)
CATALOGUE = pd.DataFrame({"item": [f"i{n}" for n in NUMBERS], "brand": [f"b{n % arrivals.TASTES}" for n in NUMBERS]})
CATALOGUE["price"] = np.where(NUMBERS // arrivals.TASTES % 3, 2.0, 20.0)
SOLD = CATALOGUE[CATALOGUE.item.isin(GIVEN.item)]


def hits(lists):
    return lists.merge(LATER[["user", "item"]].drop_duplicates().set_axis(["user_id", "item_id"], axis=1))


@pytest.fixture(scope="module")
def model():
    return tailwise.fit(GIVEN, PRICED)


def test_more_items_get_a_hit_for_few_of_the_hits(model):
    before, after = (hits(model.recommend_all(**each)) for each in ({"knob": 0}, {}))
    assert after.item_id.nunique() > 1.15 * before.item_id.nunique()
    assert len(after) > 0.93 * len(before)


def test_prices_pick_a_list_and_leave_its_scores_and_their_order_alone(model):
    spread, whole = model.recommend_all(knob=1.5), model.recommend_all(60, knob=0, exclude_seen=False)
    assert (spread.groupby("user_id").score.diff().dropna() <= 0).all()
    both = spread.merge(whole, on=["user_id", "item_id"])
    assert len(both) > 0.8 * len(spread)
    np.testing.assert_allclose(both.score_x, both.score_y, atol=1e-4)
    assert len(spread.merge(model.recommend_all(knob=0), on=["user_id", "item_id"])) < 0.85 * len(spread)


def test_the_curve_that_chose_the_knob_agrees_with_the_lists_that_were_evaluated(model):
    rows = model.metrics.query("split == 'validation' and k == 10 and candidates == 'full' and weighting == 'none'")
    figures = rows.query("group == 'all'").set_index("metric").value
    (point,) = model.tradeoff.query("knob == @model.knob").to_dict("records")
    for name in ("ndcg", "items_hit", "hits_outside_head", "hit_gini", "gini"):
        assert figures[name] == pytest.approx(point[name], rel=0.01)
    assert "spreading changed the items hit by +" in repr(model)


def test_a_named_model_is_refused_prices():
    with pytest.raises(InputError, match="prices need the chances of two_stage"):
        tailwise.fit(GIVEN, {"model.backbone": "itemknn", "model.reranker": "prices"})


def test_new_items_get_a_few_last_slots_of_the_users_whom_they_fit(model):
    described = model.with_items(CATALOGUE)
    lists = described.recommend_all()
    new = lists[~lists.item_id.isin(GIVEN.item)]
    assert 0.005 < len(new) / len(lists) < 0.06
    assert (new.groupby("user_id").size().max(), new["rank"].median()) == (1, 10)
    assert new.item_id.nunique() > 30
    assert (new.item_id.str[1:].astype(int) % 8 == new.user_id.str[1:].astype(int) % 8).mean() > 0.9
    some = new.user_id[:5]
    assert described.recommend(some).item_id.tolist() == lists[lists.user_id.isin(some)].item_id.tolist()
    assert not described.recommend_all(block=new.item_id).item_id.isin(new.item_id).any()


def test_new_items_get_their_slots_under_another_re_ranker_too():
    lists = tailwise.fit(GIVEN, PRICED | {"model.reranker": "penalty"}, items=CATALOGUE).recommend_all()
    assert 0.005 < 1 - lists.item_id.isin(GIVEN.item).mean() < 0.06


def test_a_cap_keeps_new_items_out():
    lists = tailwise.fit(GIVEN, PRICED | {"recommend.caps": {"new": 0}}, items=CATALOGUE).recommend_all()
    assert lists.item_id.isin(GIVEN.item).all()


@pytest.mark.parametrize("settings", [PRICED, {"model.backbone": "als", "ray.cpus": 1}], ids=["default", "named"])
def test_value_weight_trades_hits_for_value_and_results_say_what_the_hits_are_worth(settings):
    models = [
        tailwise.fit(GIVEN, settings | {"rules.value": "price", "rules.value_weight": w}, items=SOLD) for w in (0, 1)
    ]
    before, after = (hits(each.recommend_all()).merge(SOLD, left_on="item_id", right_on="item") for each in models)
    assert (after.price.sum() > 1.2 * before.price.sum(), len(after) < len(before)) == (True, True)
    (plain,), (weighted,) = (
        each.metrics.query("split == 'test' and metric == 'value_per_thousand'").value for each in models
    )
    assert weighted > 1.2 * plain
    assert re.search(r"1,000 lists are worth [\d,]+ \([\d,]+ to [\d,]+\).*offline estimates", repr(models[1]))


def test_the_value_of_a_thousand_lists_is_that_of_their_hits():
    settings = {"model.backbone": "itemknn", "rules.value": "price"}
    rows = tailwise.fit(GIVEN, settings, items=SOLD.assign(price=3)).metrics
    rows = rows.query("split == 'test' and k == 10 and candidates == 'full' and weighting == 'none' and group == 'all'")
    figures = rows.set_index("metric").value
    assert figures["value_per_thousand"] == pytest.approx(1000 * 3 * 10 * figures["precision"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"value": "brand"}, "one number for each item, but the column 'brand' has 'b"),
        ({"value": "margin"}, "rules.value names the column 'margin', but the catalogue has only"),
        ({"value_weight": 0.5}, "value_weight needs rules.value"),
    ],
)
def test_a_value_that_cannot_be_read_is_refused(rules, message):
    with pytest.raises(InputError, match=message):
        tailwise.fit(GIVEN, PRICED | {"rules": rules}, items=SOLD)


def test_a_log_of_what_was_shown_gets_lists_that_are_liked_more_than_its_bestsellers_and_less_popular():
    rng = np.random.default_rng(0)
    truth, pushed = rng.beta(3, 9, 800), 1 / np.arange(20, 820)
    shown = pd.DataFrame(
        {"user": rng.integers(4000, size=50_000), "item": rng.choice(800, 50_000, p=pushed / pushed.sum())}
    )
    shown = shown.drop_duplicates().assign(label=lambda rows: (rng.random(len(rows)) < truth[rows.item]).astype(int))
    likes = np.bincount(shown.item[shown.label == 1], minlength=800)
    bestsellers = np.argsort(-likes)[:10]
    for guard, most_popular in ((0.05, 1), (0.5, 0.75)):  # a sure loss of accuracy stops the spreading here too
        model = tailwise.fit(shown, PRICED | {"exclude_seen": True, "train.guard": guard})
        listed = model.recommend_all().item_id
        assert truth[listed].mean() > truth[bestsellers].mean()
        assert likes[listed].mean() < most_popular * likes[bestsellers].mean()
    assert "like rate from" in repr(model)


def test_low_ratings_do_not_make_a_log_one_of_what_was_shown():
    """Half of the ratings are under the minimum, and fewest are for the bestsellers. Accuracy must still guard."""
    rng, counts = np.random.default_rng(0), GIVEN.groupby("item").user.transform("size")
    liked = rng.random(len(GIVEN)) < np.where(counts > counts.quantile(0.9), 0.95, 0.5)
    model = tailwise.fit(GIVEN.assign(rating=np.where(liked, 5, 3)), PRICED | {"filter.min_rating": 4})
    curve = model.tradeoff.set_index("knob")
    assert curve.items_hit[model.knob] > curve.items_hit[0]
    assert curve.ndcg[model.knob] >= 0.95 * curve.ndcg[0]


def test_the_report_of_a_default_run_says_what_sold_and_shows_groups_against_their_limits(context_of, tmp_path):
    GIVEN.to_csv(log := tmp_path / "log.csv", index=False)
    titled = CATALOGUE.assign(title=shop.ODD[2] + CATALOGUE.item, brand=CATALOGUE.brand.replace("b1", shop.ODD[2]))
    titled.to_csv(items := tmp_path / "items.csv", index=False)
    settings = PRICED | {"rules.value": "price", "recommend.caps": {"brand=b0": 0.11}, "shards.at_least": 2}
    context = context_of(tmp_path / "lake").updated(settings)
    test = dict(run(context, str(log), items=str(items)))["evaluate"]["headline"]["test"]
    report(context, tmp_path / "report.html")
    page, sold, before = (
        (tmp_path / "report.html").read_text(),
        test["model"]["items_hit"],
        test["unspread"]["lists"]["items_hit"],
    )
    assert f"<h1>{sold} items sold from these lists: {sold / before - 1:.0%} more than without spreading" in page
    for words in ("listing what sells now", "listing their own history", "has had before", "What spreading buys"):
        assert words in page
    for words in (
        "Value of 1,000 lists",
        "By <bdi>brand",
        "11.0%\nat most 11%",
        "Before spreading</b>",
        "because you took &lt;script",
    ):
        assert words in page
    assert "<script" not in page
    assert context.lake.records("nights")[0]["items_hit"] == sold


@pytest.mark.slow
def test_a_lake_of_many_shards_is_fitted_in_pieces_and_measured_on_enough_of_them(context_of, tmp_path, monkeypatch):
    monkeypatch.setattr("tailwise.recmodels.fitting.log.AT_ONCE", len(GIVEN) // 2)
    monkeypatch.setattr("tailwise.jobs.evaluation.evaluate._ENOUGH_USERS", 300)
    GIVEN.to_csv(log := tmp_path / "log.csv", index=False)
    found = {}
    for shards in (1, 8):
        context = context_of(tmp_path / f"lake-{shards}").updated(PRICED | {"shards.at_least": shards})
        evaluated = dict(run(context, str(log)))["evaluate"]["users"]["test"]["evaluated"]
        lists = context.lake.read("recommendations").to_pandas()
        assert set(lists.user_id) == set(GIVEN.user)
        found[shards] = evaluated, len(hits(lists))
    assert 250 < found[8][0] < 0.6 * found[1][0]
    assert found[8][1] > 0.93 * found[1][1]
