"""However a log arrives, the lake ends as a rebuild would."""

from collections import Counter
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.pipelines.errors import InputError
from tests.jobs import shop

pytestmark = pytest.mark.slow


def events(lake):
    return sorted((row["user_id"], row["item_id"], row["event_time"].timestamp()) for row in lake.records("events"))


def daily(lake):
    return sorted((row["day"], row["item_id"], row["count"]) for row in lake.records("daily_counts"))


def counted(rows):
    counts = Counter((date.fromordinal(719_163 + time // shop.DAY), item) for _, item, time in rows)
    return sorted((*key, count) for key, count in counts.items())


def dataset_of(context):
    """In the log's own ids."""
    dataset = Dataset(context)
    dataset.popularity(), dataset.propensities(), dataset.shards()
    items, weights, users = (
        context.lake.records(name, dataset_id=dataset.id) for name in ("item_popularity", "propensities", "sequences")
    )
    ids = {row["item_index"]: row["item_id"] for row in items}
    return (
        {row["item_id"]: (row["count"], row["validation_count"], row["test_count"]) for row in items},
        {row["item_id"]: (row["positive"], row["ips_cn"]) for row in weights},
        {row["user_id"]: ([ids[index] for index in row["items"]], row["parts"], row["shard"]) for row in users},
    )


def test_repeats_late_events_and_a_backfill_give_the_tables_of_a_rebuild(context_of, tmp_path):
    days, log = [shop.rows(day, 100) for day in range(4)], tmp_path / "log"
    tie = [(user, "i-tied", time) for user, _, time in days[1][:20]]  # only the files' names order these
    nightly = context_of(tmp_path / "nightly")
    for name, rows, new in (
        ("1.csv", days[1], 100),
        ("2.csv", days[2][:80], 80),
        ("2 again.csv", days[2][:80], 0),
        ("3.csv", days[3] + days[2][70:], 120),
        ("0.csv", days[0] + tie, 120),
    ):
        before = len(nightly.lake.records("events"))
        shop.write(log / name, rows)
        assert ingest(nightly, str(log))["new_files"] == 1
        assert len(nightly.lake.records("events")) == before + new
    rebuilt, everything = context_of(tmp_path / "rebuilt"), [row for rows in (*days, tie) for row in rows]
    ingest(rebuilt, str(log))
    assert events(nightly.lake) == events(rebuilt.lake) == sorted(everything)
    assert daily(nightly.lake) == daily(rebuilt.lake) == counted(everything)
    assert dataset_of(nightly) == dataset_of(rebuilt)


def test_a_delta_tables_appends_updates_and_deletes_are_followed(context_of, tmp_path):
    context, log, rows = context_of(tmp_path / "lake"), tmp_path / "log", shop.rows(0, 40) + shop.rows(1, 40)

    def write(rows, mode="append"):
        table = pa.table(list(map(list, zip(*rows, strict=True))), ["user", "item", "time"])
        write_deltalake(log, table, mode=mode)

    for piece in (rows[:50], rows[50:]):
        write(piece)
        assert ingest(context, str(log))["rows"] == len(piece)
    DeltaTable(log).optimize.compact()
    assert ingest(context, str(log))["rows"] == 0
    DeltaTable(log).delete(f"time = {rows[0][2]}")
    DeltaTable(log).update(new_values={"item": "corrected"}, predicate=f"time = {rows[1][2]}")
    result = ingest(context, str(log))
    rows = [(rows[1][0], "corrected", rows[1][2]), *rows[2:]]
    assert (result["events"], result["removed"], events(context.lake)) == (1, 2, sorted(rows))
    assert daily(context.lake) == counted(rows)
    write(shop.rows(2, 5), "overwrite")
    ingest(context, str(log))
    assert events(context.lake) == sorted(rows + shop.rows(2, 5))


def test_counts_for_any_date_need_no_events_and_impressions_give_the_propensities(context_of, tmp_path):
    lake = tmp_path / "lake"
    taken = {0: "aaaab", 1: "abb", 2: "cccccccc"}
    rows = [(f"u{n}", item, shop.START + day * shop.DAY + n) for day in taken for n, item in enumerate(taken[day])]
    context = context_of(lake, "split.validation_from=2023-11-17T00:00:00", "popularity.window_days=1")
    ingest(context, shop.write(tmp_path / "log.csv", rows))
    assert {item: round(weights[0] ** 2, 6) for item, weights in dataset_of(context)[1].items()} == {
        "a": 0.5,
        "b": 1,
        "c": 0.5,
    }
    for file in (lake / "events").glob("*.parquet"):
        file.unlink()

    def shares(*settings):
        dataset = Dataset(context_of(lake, "popularity.as_of=2023-11-16", "propensity.positive_exponent=1", *settings))
        dataset.propensities()
        return {row["item_id"]: row["positive"] for row in context.lake.records("propensities", dataset_id=dataset.id)}

    assert shares() == {"a": 1, "b": 3 / 5}
    assert shares("popularity.half_life_days=1") == {"a": 1, "b": 2.5 / 3}
    shown = [(f"v{n}", "b", shop.START + n) for n in range(20)]
    ingest(context, shop.write(tmp_path / "shown.csv", shown), impressions=True)
    assert shares() == {"a": 5 / 20, "b": 1}
    with pytest.raises(InputError, match="no event counts"):
        shares("popularity.as_of=2020-01-01")


def test_an_item_seen_by_the_day_has_a_row_even_if_none_of_its_events_counts(context_of, tmp_path):
    days = {"old": (0, "buy"), "viewed": (2, "view"), "bought": (2, "buy"), "later": (3, "buy")}
    rows = [("u", item, shop.START + 86_400 * day, kind) for item, (day, kind) in days.items()]
    settings = "popularity.as_of=2023-11-17", "popularity.window_days=2", "filter.event_types=buy"
    context = context_of(tmp_path / "lake", *settings)
    ingest(context, shop.write(tmp_path / "log.csv", rows, ("user", "item", "time", "event")))
    Dataset(context).popularity()
    counts = {row["item_id"]: row["count"] for row in context.lake.records("item_popularity")}
    assert counts == {"old": 0, "viewed": 0, "bought": 1}


def test_event_types_and_bots_are_filtered_and_a_wrong_type_names_the_right_ones(context_of, tmp_path):
    rows = [("a", 1, 1, "View"), ("a", 1, 1, "buy"), ("b", 2, 2, "BUY"), *(("bot", n, n, "buy") for n in range(5))]
    rows = [(user, item, shop.START + second, kind) for user, item, second, kind in rows]
    context = context_of(
        tmp_path / "lake", "filter.event_types=[Buy,crat]", "filter.max_user_events=4", "split.hold_out=false"
    )
    assert ingest(context, shop.write(tmp_path / "log.csv", rows, ("user", "item", "time", "event")))["events"] == 8
    found = Dataset(context).popularity()
    assert (found["events"], found["dropped"]["of_bots"], found["dropped"]["not_positive"]) == (2, 5, 1)
    assert found["absent_types"] == ["crat"]
    with pytest.raises(InputError, match="the types are BUY, View, buy"):
        Dataset(context.changed("filter.event_types=[purchase]")).popularity()
