"""Disliked and returned items count as seen, in every form that a log gives them."""

import pandas as pd
import pytest

import tailwise
from tailwise.jobs.run import run
from tailwise.jobs.serving.service.loaded import LoadedRun
from tests.jobs import arrivals, shop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KNN = {"model.backbone": "itemknn", "exclude_seen": False, "ray.cpus": 1}
EVENTS = pd.DataFrame(arrivals.events(120, 80), columns=["user", "item", "time"])
USER = EVENTS.user.iloc[-1]
FORMS = {
    "one star": ("rating", 5, 1, {}),
    "under min_rating": ("rating", 4, 3, {"filter.min_rating": 4}),
    "a return": ("weight", 1, -5, {"input.weight": "weight"}),
    "a filtered type": ("event_type", "buy", "Dislike", {"filter.event_types": ["buy"]}),
    "a type": ("event_type", "buy", "Dislike", {}),
    "a label of 0": ("label", 1, 0, {}),
}


@pytest.fixture(scope="module")
def favourite():
    return tailwise.fit(EVENTS, KNN).recommend([USER]).item_id[0]


def with_rows(column, usual, *rows):
    later = [(USER, item, EVENTS.time.max() + 1 + n, value) for n, (item, value) in enumerate(rows)]
    return pd.concat(
        [EVENTS.assign(**{column: usual}), pd.DataFrame(later, columns=[*EVENTS, column])], ignore_index=True
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_disliked_item_is_not_listed_until_it_is_taken_again(favourite, form, tmp_path):
    column, usual, against, settings = FORMS[form]
    events = with_rows(column, usual, (favourite, against))
    tailwise.fit(events, KNN | settings).save(tmp_path / "model")
    model = tailwise.load(tmp_path / "model")
    everyone, own = model.recommend_all(), events[events.user == USER]
    for lists in (everyone[everyone.user_id == USER], model.recommend([USER]), model.recommend_histories(own)):
        assert (len(lists), favourite in set(lists.item_id)) == (10, False)
    again = with_rows(column, usual, (favourite, against), (favourite, usual))
    assert favourite in set(tailwise.fit(again, KNN | settings).recommend([USER], 80).item_id)


def test_one_star_is_a_dislike_in_a_history_that_holds_no_higher_rating_than_four(favourite):
    events = with_rows("rating", 4, (favourite, 1))
    model = tailwise.fit(EVENTS.assign(rating=5), KNN)
    assert favourite not in set(model.recommend_histories(events[events.user == USER], 80).item_id)


def test_a_dislike_is_no_event_of_its_item(favourite):
    many = with_rows("event_type", "buy", *[(favourite, "Dislike")] * 50)
    counted = (tailwise.fit(rows, KNN).recommend(["stranger"], 80) for rows in (many, many[:-50]))
    assert next(counted).equals(next(counted))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["a return", "one star", "a type"])
def test_a_lake_keeps_them_out_of_its_tables_and_its_service_also_when_it_extends_a_dataset(
    favourite, form, context_of, tmp_path
):
    column, usual, against, settings = FORMS[form]
    context = context_of(tmp_path / "lake").updated(KNN | settings)
    events = with_rows(column, usual, (favourite, against))
    for night, rows in enumerate((events[:-1], events[-1:])):
        rows.to_csv(log := tmp_path / f"{night}.csv", index=False)
        results = dict(run(context, str(log)))
        run_id = results["train"]["run_id"]
        assert (favourite in shop.listed(context.lake, "recommendations", run_id)[USER]) == (not night)
        assert LoadedRun(context.lake, run_id).disliked(USER) == [favourite] * night
    assert "extends" in results["popularity"]
