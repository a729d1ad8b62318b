"""Logs, scores and rules as people give them, through Python and through a lake, which must agree."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import tailwise
from tailwise.jobs.preparation.frame_times import microseconds
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.preparation.inspection import inspect_table
from tailwise.jobs.preparation.scores import scores_source
from tailwise.jobs.preparation.scores_spark import read_scores
from tailwise.jobs.run import described
from tailwise.pipelines.logs.parse import _time
from tailwise.pipelines.settings import InputSettings
from tests.jobs.test_awkward_tables import AWKWARD, ITEMS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOG, KNN = pd.read_csv(AWKWARD / "log.csv", parse_dates=["timestamp"]), {"model.backbone": "itemknn", "ray.cpus": 1}
DISTANCES, PLAIN = pd.read_csv(AWKWARD / "distances.csv"), {"rerank.strength": 0, "exclude_seen": False}
DISTANCES["score"] += 1e-6 * DISTANCES["rank"]  # which parts the ties
SCORES = DISTANCES.assign(score=-DISTANCES.score).drop(columns="rank")


def lists_of(frame):
    return frame.groupby(frame.user_id.astype(str)).item_id.apply(lambda own: list(map(str, own))).to_dict()


def events_of(frame, **settings):
    model = tailwise.fit(frame, KNN | {"input": settings})
    return (
        model._users.ids.texts.to_pylist(),
        model._users.histories.values.tolist(),
        model._users.histories.times.tolist(),
    )


@pytest.fixture(scope="module")
def model():
    return tailwise.fit(LOG, KNN, items=ITEMS)


@pytest.fixture(scope="module")
def logged(context_of, tmp_path_factory):
    ingest(context := context_of(tmp_path_factory.mktemp("logged")), str(AWKWARD / "log.csv"))
    return context


PADDING = pd.DataFrame({"user_id": [1, 1, 2], "item_id": [-1, -1, 101], "score": [0, 0, -3.4028235e38]})
GOOD_SCORES = {
    "floats": (SCORES.astype({"user_id": float, "item_id": float}).astype(str), {}),
    "distances by rank": (DISTANCES, {"rerank.score": "rank"}),
    "a named distance": (DISTANCES.rename(columns={"score": "distance"}).drop(columns="rank"), {}),
    "a prediction": (SCORES.rename(columns={"score": "predicted_rating"}).assign(rating=DISTANCES.score), {}),
    "an estimate": (SCORES.rename(columns={"score": "est"}).assign(rating=DISTANCES.score), {}),
    "a rank": (DISTANCES.rename(columns={"score": "rating"}), {}),
    "a score and its rank": (SCORES.assign(rank=DISTANCES["rank"]), {}),
    "padded": (pd.concat([SCORES, PADDING]), {}),
}
BAD_SCORES = {
    "in opposite ways.*rerank.score=rank": DISTANCES,
    "score and prediction both look like": SCORES.assign(prediction=1),
    "only 0 of the .* item ids.*'i101'.*the log has '101'": SCORES.assign(item_id="i" + SCORES.item_id.astype(str)),
    "user ids.*'u1'.*rerank.user": SCORES.assign(user_id="u" + SCORES.user_id.astype(str)),
}


@pytest.mark.parametrize("case", GOOD_SCORES)
def test_scores_give_their_own_order(case):
    scores, settings = GOOD_SCORES[case]
    assert lists_of(tailwise.rerank(LOG, scores, PLAIN | settings).recommend_all(20)) == lists_of(DISTANCES)


@pytest.mark.parametrize("case", ["floats", "a rank", "a score and its rank", "padded"])
def test_a_lake_reads_the_same_scores(logged, tmp_path, case):
    GOOD_SCORES[case][0].to_csv(file := tmp_path / "scores.csv", index=False)
    rows, found = read_scores(logged, scores_source(logged, str(file)), "key")
    ranked = {row.user_id: [row.item_ids[at] for at in np.argsort(row.scores)[::-1]] for row in rows.collect()}
    assert ranked == lists_of(DISTANCES)
    assert found["unscored"] == 3 * (case == "padded")
    assert "120 of 120 user ids are in the log" in found["matches"][0]


@pytest.mark.parametrize("cause", BAD_SCORES)
def test_doubtful_scores_are_refused_by_both(logged, tmp_path, cause):
    BAD_SCORES[cause].to_csv(file := tmp_path / "scores.csv", index=False)
    for read in (
        lambda: tailwise.rerank(LOG, BAD_SCORES[cause], PLAIN),
        lambda: list(inspect_table(logged, str(file), "scores")),
    ):
        with pytest.raises(tailwise.InputError, match=cause):
            read()


def test_sparks_nested_recommendations_are_read_by_both(logged):
    frame = pd.read_parquet(file := AWKWARD / "spark_recs.parquet")
    best = {str(row[0]): str(max(row[1], key=lambda own: own["rating"])["item_id"]) for row in frame.to_numpy()}
    lists = lists_of(tailwise.rerank(LOG, frame, PLAIN).recommend_all(1))
    assert {user: lists[user][0] for user in best} == best
    found = dict(inspect_table(logged, str(file), "scores"))["given"]
    assert (found["columns"]["score"], found["rows"]) == ("recommendations.rating", frame.iloc[:, 1].map(len).sum())
    assert logged.lake.version("given_scores") is None


@pytest.mark.parametrize(
    ("yes", "no"), [("active", "draft"), ("publish", "private"), ("10+", "0"), ("In stock (3)", "Sold out")]
)
def test_a_shops_words_for_stock_are_understood(yes, no):
    items = ITEMS.assign(status=[yes, no] * 20)
    assert set(tailwise.fit(LOG, KNN | {"rules.available": "status"}, items=items).recommend_all().item_id % 2) == {1}


def test_a_rule_that_would_empty_the_lists_is_refused_with_the_values():
    items, users = (
        ITEMS.assign(status=["A", "Z"] * 20, region="FR", stock=0),
        pd.DataFrame({"user": LOG.user_id.unique(), "land": "France"}),
    )
    for rules, cause in (
        ({"available": "status"}, r"'A' \(20\), 'Z' \(20\).*rules.available=status=VALUE"),
        ({"available": "stock"}, r"no item to list.*'0' \(40\)"),
        ({"available": "status=B"}, r"no item to list.*'A' \(20\)"),
        ({"visible": {"region": "land"}}, r"'FR' \(40\).*'France' \(120\)"),
    ):
        with pytest.raises(tailwise.InputError, match=cause):
            tailwise.fit(LOG, KNN | {"rules": rules}, items=items, users=users)
    named = tailwise.fit(LOG, KNN | {"rules.available": "status=a|b"}, items=items)
    assert set(named.recommend_all().item_id % 2) == {1}


def test_a_band_from_pandas_limits_a_list():
    items = ITEMS.assign(band=pd.cut(ITEMS.item_id, [100, 120, 140]))
    lists = tailwise.fit(LOG, KNN | {"rules.most_per": {"band": 3}}, items=items).recommend_all()
    assert lists.groupby(["user_id", lists.item_id > 120]).size().max() == 3


def test_ids_keep_their_type_when_items_are_added(model):
    assert (
        model.with_items(pd.DataFrame({"item_id": ["141"], "genre": "folk"})).recommend_all().item_id.dtype == "int64"
    )
    with pytest.raises(tailwise.InputError, match="int64, which 'GIFT' is not"):
        model.with_items(pd.DataFrame({"item_id": ["141", "GIFT"], "genre": "folk"}))


TIMES = {
    "in the index": (LOG.set_index("timestamp"), {}),
    "in an index with no name": (LOG.set_index("timestamp").rename_axis(None), {}),
    "under another name": (LOG.rename(columns={"timestamp": "purchased_on"}).assign(birth_date=LOG.timestamp[0]), {}),
    "as text": (LOG.astype({"timestamp": str}).rename(columns={"timestamp": "last_watch_dt"}), {}),
    "with a zone": (LOG.assign(timestamp=(LOG.timestamp + pd.Timedelta("2h")).dt.strftime("%FT%T.000+02:00")), {}),
    "with slashes": (LOG.assign(timestamp=LOG.timestamp.dt.strftime("%Y/%-m/%-d %-H:%M:%S UTC")), {}),
    "as digits": (LOG.assign(timestamp=LOG.timestamp.astype("datetime64[s]").astype(int).astype(str)), {}),
    "as a number": (
        LOG.assign(timestamp=LOG.timestamp.dt.strftime("%Y%m%d%H").astype(int)),
        {"time_format": "yyyyMMddHH"},
    ),
    "in a pattern": (
        LOG.assign(timestamp=LOG.timestamp.dt.strftime("%-d %b %Y at %I:%M %p")),
        {"time_format": "d MMM yyyy 'at' hh:mm a"},
    ),
    "in two columns": (
        LOG.assign(timestamp=LOG.timestamp.dt.strftime("%F"), at=LOG.timestamp.dt.strftime("%T")),
        {"clock": "at"},
    ),
    "of a spreadsheet": (
        LOG.assign(timestamp=(LOG.timestamp - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")),
        {"time_unit": "spreadsheet"},
    ),
}


@pytest.mark.parametrize("case", TIMES)
def test_a_frames_times_are_read_as_a_files_are(case):
    assert events_of(TIMES[case][0], **TIMES[case][1]) == events_of(LOG)


WORDED = {
    "3 Mar 2025": "2025-03-03",
    "13-SEP-2025 9:05": "2025-09-13 09:05",
    "June 4, 2025, 14:03:22": "2025-06-04 14:03:22",
    "Sept. 4 2025": "2025-09-04",
    "Thu, 13 Mar 2025 14:03:22 GMT": "2025-03-13 14:03:22",
    "Thursday 13 November 2025 14:03:22 +0200": "2025-11-13 12:03:22",
    "13 Mar 2025 2:03:00 PM": None,
    "13 marraskuuta 2025": None,
    "31 Feb 2025": None,
    "13 Mar 25": None,
}


def test_a_date_that_names_its_month_is_read_alike_in_a_frame_and_in_a_file(spark):
    expected = [time and pd.Timestamp(time).value // 1000 for time in WORDED.values()]
    assert microseconds(pa.array(list(WORDED)), None, InputSettings()).to_pylist() == expected
    texts = spark.createDataFrame(pa.table({"time": list(WORDED)}))
    assert [row[0] for row in texts.select(F.unix_micros(_time(F.col("time"), InputSettings()))).collect()] == expected


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (LOG.assign(timestamp=LOG.timestamp.dt.strftime("%Y%m%d").astype(int)), "time_format=yyyyMMdd$"),
        (LOG.assign(timestamp=LOG.timestamp.dt.strftime("%d/%m/%Y")), "input.time_format"),
        (LOG.rename(columns={"timestamp": "ordered"}).assign(shipped=LOG.timestamp), "ordered and shipped hold times"),
        (LOG.assign(user_id="u\x01" + LOG.user_id.astype(str)), "control character"),
        (LOG.assign(user_id="u" * 100_000), "input.max_id_length"),
    ],
)
def test_a_doubtful_frame_is_refused(frame, cause):
    with pytest.raises(tailwise.InputError, match=cause):
        tailwise.fit(frame, KNN)


def test_lists_of_items_in_a_frame_are_their_events():
    baskets = LOG.groupby("user_id").agg(item_id=("item_id", list), timestamp=("timestamp", list)).reset_index()
    assert events_of(baskets) == events_of(LOG)


def test_padded_ids_match_as_they_are_given_back():
    model = tailwise.fit(LOG.assign(**{name: LOG[name].astype(str) + "  " for name in ("user_id", "item_id")}), KNN)
    own = (lists := model.recommend_all())[lists.user_id == "7  "]
    assert model.recommend(own.user_id[:1]).item_id.tolist() == own.item_id.tolist()
    assert not set(model.recommend_all(block=own.item_id).item_id) & set(own.item_id)


def test_the_keys_of_histories_come_back_as_they_were_given(model):
    assert [model.recommend_histories({key: [101]}, 1).user_id.tolist() for key in ("578679", 578679)] == [
        ["578679"],
        [578679],
    ]
    for histories, cause in (
        ({1: [101], "1": [102]}, "two keys stand for the user '1'"),
        ({"u" * 100_000: [101]}, "max_id_length"),
    ):
        with pytest.raises(tailwise.InputError, match=cause):
            model.recommend_histories(histories)


def test_a_return_with_its_purchases_time_counts_in_either_order(context_of, tmp_path):
    bought = LOG.assign(quantity=1)
    orders = [
        pd.concat(parts)
        for parts in ((bought, bought[::5].assign(quantity=-1)), (bought[::5].assign(quantity=-1), bought))
    ]
    one, other = (
        tailwise.fit(own, KNN | {"input.weight": "quantity", "exclude_seen": False}).recommend_all() for own in orders
    )
    assert {user: set(own) for user, own in lists_of(one).items()} == {
        user: set(own) for user, own in lists_of(other).items()
    }
    assert one.merge(bought[::5], on=["user_id", "item_id"]).empty
    orders[1].to_csv(tmp_path / "log.csv", index=False)
    assert ingest(context_of(tmp_path / "lake", "input.weight=quantity"), str(tmp_path / "log.csv"))["duplicates"] == 0


def test_a_first_run_joins_the_catalogue_to_a_warehouses_export_and_points_to_what_it_would_list(context_of, tmp_path):
    log = pd.concat([LOG.astype({"item_id": str}), LOG[:3].assign(item_id="POST")]).assign(Quantity=1)
    log.rename(columns={"timestamp": "purchased_on"}).to_csv(file := tmp_path / "log.txt", sep="\x01", index=False)
    ITEMS.assign(SKU="x" + ITEMS.item_id.astype(str), stock=[0, 4] * 20).to_csv(
        items := tmp_path / "items.csv", index=False
    )
    context = context_of(tmp_path / "lake")
    found = dict(described(context, str(items), None, lambda: [("ingest", ingest(context, str(file)))]))
    assert (found["items"]["id"], found["items"]["matched"]) == ("item_id", 40)
    assert context.lake.read("events")["event_time"].null_count == 0
    notes = " ".join(found["ingest"]["notes"] + found["items"]["notes"])
    for words in ("input.weight=Quantity", "not goods: POST", "20 items are out of stock"):
        assert words in notes


def test_a_catalogue_that_came_before_the_log_is_joined_to_it_or_can_be_replaced(context_of, tmp_path):
    context, log = context_of(tmp_path / "lake"), str(AWKWARD / "log.csv")
    ITEMS.assign(item_id="x" + ITEMS.item_id.astype(str)).to_csv(other := tmp_path / "other.csv", index=False)
    list(described(context, str(other), None, lambda: []))
    with pytest.raises(tailwise.InputError, match="only 0 of the 40 item ids"):
        list(described(context, None, None, lambda: [("ingest", ingest(context, log))]))
    seen = dict(inspect_table(context, floats := str(AWKWARD / "float_ids.csv"), "items"))["items"]
    assert (seen["matched"], seen["examples"]["genre"], seen["version"]) == (40, ["folk"], 0)
    assert dict(described(context, floats, None, lambda: []))["items"]["total"] == 40
