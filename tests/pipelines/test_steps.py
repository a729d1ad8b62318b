import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from tailwise.pipelines import filters
from tailwise.pipelines.events import new_indices
from tailwise.pipelines.ordering import cuts, total_before
from tailwise.pipelines.popularity import item_popularity, propensities
from tailwise.pipelines.sequences import sequences
from tailwise.pipelines.settings import FilterSettings, PropensitySettings
from tests.pipelines.frames import column, events


def test_running_totals_are_exact_at_the_ends_of_the_number_range(spark):
    keys = [2**63 - 1, -(2**63), 0, 2**63 - 2, 5]
    frame = spark.createDataFrame(pa.table({"key": keys, "n": [1, 10, 100, 1000, 10_000]}))
    assert column(total_before(frame, "key", F.col("n"), "before"), "before", "key") == [0, 10, 110, 10_110, 11_110]


def test_cuts_are_exact_among_crowded_and_repeated_keys(spark):
    keys = sorted([0, 10**15] + [10**9 + n * n // 50 for n in range(998)])
    shares = [0, 0.001, 0.005, 0.5, 0.998, 0.999, 1]
    expected = [next((key for key in keys if keys.index(key) >= round(1000 * share)), None) for share in shares]
    assert cuts(spark.createDataFrame(pa.table({"key": keys})), F.col("key"), shares) == expected


def test_a_label_of_zero_is_never_a_positive_and_ratings_have_a_threshold(spark):
    frame = events(
        spark,
        [("u", n, n) for n in range(4)],
        label=[True, False, None, True],
        rating=[4.0, 5.0, 3.5, None],
        weight=[1.0] * 4,
        event_type=["buy", None, "view", None],
    )
    assert column(filters.positives(frame, FilterSettings()), "position") == [0, 2, 3]
    returned = frame.replace("view", "Return")
    assert column(filters.positives(returned, FilterSettings()), "position") == [0, 3]
    assert column(filters.positives(frame, FilterSettings(min_rating=4)), "position") == [0]


def test_users_who_share_a_bots_bucket_are_no_bots(spark):
    people = [(user, "a", n) for user in range(2000) for n in range(2)]  # of whom dozens share a bucket
    frame = events(spark, people + [("bot", "a", n) for n in range(3)])
    assert filters.bots(frame, FilterSettings(max_user_events=2)).collect() == [("bot", 3)]


@pytest.mark.parametrize(("policy", "kept"), [("keep", [0, 1, 2, 3]), ("first", [1, 3]), ("last", [2, 3])])
def test_repeat_policies(spark, policy, kept):
    frame = events(spark, [("u", "a", 5), ("u", "a", 1), ("u", "a", 5), ("v", "a", 9)])
    assert column(filters.apply_repeat_policy(frame, FilterSettings(repeats=policy)), "position") == kept


@pytest.mark.parametrize(("iterate", "kept"), [(False, [0, 1, 2, 3, 4, 5, 6]), (True, [0, 1, 2, 3])])
def test_k_core(spark, iterate, kept):
    # Item z is scarce. Without it user d is, then item y, then user c.
    frame = events(spark, [(user, item, None) for user, item in ["aw", "ax", "bw", "bx", "cx", "cy", "dy", "dz"]])
    settings = FilterSettings(min_user_events=2, min_item_events=2, iterate=iterate)
    assert column(filters.k_core(frame, settings), "position") == kept


def test_popularity_counts_training_events_only(spark):
    frame = events(spark, [("u", item, None) for item in "bbbba"], part=[0, 0, 1, 2, 2])
    items = spark.createDataFrame(pa.table({"item_id": ["a", "unused", "b"], "item_index": [70, 8, 9]}))
    assert [tuple(row) for row in item_popularity(frame, items).sort("item_id").collect()] == [
        ("a", 1, 0, 0, 1),
        ("b", 0, 2, 1, 1),
    ]


def test_propensities_by_hand(spark):
    counts = spark.createDataFrame(
        pa.table({"item_id": list("abcde"), "item_index": range(5), "count": [16, 12, 4, 1, 0]})
    )
    table = propensities(counts, PropensitySettings()).toArrow().sort_by("item_index").to_pydict()
    assert table["positive"] == pytest.approx([1, 0.75**0.5, 0.5, 0.25, 0.25])
    assert table["negative"] == pytest.approx([0.1, 0.5, 0.75**0.5, (15 / 16) ** 0.5, 1])
    assert table["ips"] == pytest.approx([1, 4 / 3, 4, 16, 16])
    assert table["ips_c"] == pytest.approx([1, 4 / 3, 4, 4, 4])
    assert table["ips_cn"] == pytest.approx([1 / 4, 1 / 3, 1, 1, 1])

    other = PropensitySettings(positive_exponent=1, positive_floor=0.2, negative_exponent=1, ips_exponent=0.5)
    table = propensities(counts, other).toArrow().sort_by("item_index").to_pydict()
    assert table["positive"] == pytest.approx([1, 0.75, 0.25, 0.2, 0.2])
    assert table["negative"][1] == pytest.approx(0.25)
    assert table["ips_cn"][0] == pytest.approx(0.5)


def test_sequences_are_in_order_and_shards_even(spark):
    rows = [(user, item, 100 - item) for user in range(200) for item in range(1 + user % 20)]
    frame = events(spark, rows, part=[2 if item == 0 else 0 for _, item, _ in rows])
    table = sequences(frame, new_indices(frame, None, "item"), new_indices(frame, None, "user"), 525).toArrow()
    by_user = {row["user_id"]: row for row in table.to_pylist()}
    assert (by_user["2"]["user_index"], by_user["2"]["items"], by_user["2"]["parts"]) == (2, [2, 1, 0], [0, 0, 2])
    assert [time.timestamp() for time in by_user["2"]["times"]] == [98, 99, 100]
    sizes = [sum(len(row["items"]) for row in by_user.values() if row["shard"] == shard) for shard in range(4)]
    assert sum(sizes) == len(rows)
    assert sizes == pytest.approx([525] * 4, abs=20)


def test_sequences_of_more_users_than_spark_collects_in_memory_are_in_order(spark):
    columns = ["cast(id % 5000 as string) user_id", "cast(id div 5000 as string) item_id", "id position", "0 part"]
    frame = spark.range(40_000).selectExpr(*columns, "timestamp_seconds(-id) event_time", "0 sequence")
    table = sequences(frame, new_indices(frame, None, "item"), new_indices(frame, None, "user"), 10**6).toArrow()
    assert table["items"].to_pylist() == [list(range(7, -1, -1))] * 5000
