"""The Spark jobs, from files to tables that are read back without a JVM."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.pipelines.errors import InputError


def counts(result):
    return [result[name] for name in ("rows", "events", "rejects", "duplicates")]


def indices(lake, kind):
    return {row[f"{kind}_id"]: row[f"{kind}_index"] for row in lake.records(f"{kind}s")}


def test_rows_are_accounted_for_and_later_logs_only_extend_the_lake(context_of, tmp_path):
    context = context_of(tmp_path / "lake")
    first, second = tmp_path / "1.csv", tmp_path / "2.csv"
    first.write_text("user,item,time\nz,007,1700000000.000001\nb,7,1700000002\nb,7,1700000002\nb,,5\nb,7,1700000003\n")
    assert counts(ingest(context, str(first))) == [5, 3, 1, 1]
    (reject,) = context.lake.records("rejects")
    assert (reject["source"], reject["raw"], reject["reason"]) == (str(first), "b,,5", "no item")
    times = sorted(row["event_time"] for row in context.lake.records("events"))
    assert times[0] == datetime(2023, 11, 14, 22, 13, 20, 1, UTC)

    assert ingest(context, str(first))["new_files"] == 0
    second.write_text("user,item,time\na,new,1700000009\nb,7,1700000002\n")
    assert counts(ingest(context, str(second))) == [2, 1, 0, 1]
    assert indices(context.lake, "user") == {"z": 0, "b": 1, "a": 2}
    assert indices(context.lake, "item") == {"007": 0, "7": 1, "new": 2}
    assert len(context.lake.records("events")) == 4

    (tmp_path / "3.csv").write_text("user,item\na,b\n")
    with pytest.raises(InputError, match="has times and"):
        ingest(context, str(tmp_path / "3.csv"))


def test_a_delta_table_is_a_log_and_its_new_rows_are_added(context_of, tmp_path):
    context, log = context_of(tmp_path / "lake"), tmp_path / "log"
    moment = datetime(2024, 2, 29, 1, 2, 3, 4, UTC)
    for user in (1, 2):
        write_deltalake(log, pa.table({"userId": [user], "movieId": ["m"], "ts": [moment]}), mode="append")
        ingest(context, str(log))
    events = sorted((row["user_id"], row["event_time"]) for row in context.lake.records("events"))
    assert events == [("1", moment), ("2", moment)]


def test_a_mostly_bad_log_leaves_no_lake(context_of, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,date\na,b,03/04/2025\n")
    with pytest.raises(InputError, match=r"unreadable time.*input\.time_format"):
        ingest(context_of(tmp_path / "lake"), str(tmp_path / "log.csv"))
    assert not (tmp_path / "lake").exists()


def test_a_log_without_times_keeps_its_order_and_propensities_need_no_log(context_of, tmp_path):
    lake, log = tmp_path / "lake", tmp_path / "log.txt"
    log.write_text("1 9\n1 9\n1 9\n1 9\n1 3\n1 5\n1 4\n")
    context = context_of(lake)
    assert counts(ingest(context, str(log))) == [7, 7, 0, 0]
    dataset = Dataset(context)
    found = dataset.popularity()
    assert [found[key] for key in ("split", "train", "validation", "test", "repeats")] == ["leave_one_out", 5, 1, 1, 3]
    dataset.shards()
    (row,) = context.lake.records("sequences")
    assert (row["items"], row["parts"], row["times"]) == ([0, 0, 0, 0, 1, 2, 3], [0, 0, 0, 0, 0, 1, 2], None)
    with pytest.raises(InputError, match=r"leave none of the 7 events \(3 repeats, 4 too few\); check .*filter\.min_"):
        Dataset(context_of(lake, "filter.repeats=first", "filter.min_item_events=2")).popularity()

    for file in (lake / "events").glob("*.parquet"):
        file.unlink()
    for exponent, expected in ((0.5, 0.5), (1, 0.25)):
        Dataset(context_of(lake, f"propensity.positive_exponent={exponent}")).propensities()
        assert [row["positive"] for row in context.lake.records("propensities", item_id="3")] == [expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "settings", "expected"),
    [
        ("ml-1m/ml-1m.txt", [], {"users": 6040, "items": 3416, "events": 999_611, "gini": 0.6036}),
        (
            "ml-100k/u.data",
            ["filter.min_user_events=10", "filter.min_item_events=10", "split.kind=per_item"],
            {"users": 943, "items": 1152, "events": 97_953, "test": 11_520},
        ),
    ],
)
def test_public_data_has_its_published_size(context_of, data, tmp_path, file, settings, expected):
    context = context_of(tmp_path, *settings)
    ingest(context, str(data / file))
    found = Dataset(context).popularity()
    assert {key: round(found[key], 4) for key in expected} == expected
