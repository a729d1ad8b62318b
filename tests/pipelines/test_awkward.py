"""Made-up rows in layouts that people really have. Each is read rightly, or refused with the setting that reads it."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwise.jobs.errors import JobError
from tailwise.jobs.preparation.reading import read_source
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.notes import on_columns
from tailwise.pipelines.logs.read import number_rows
from tailwise.pipelines.settings import InputSettings

AWKWARD = Path(__file__).with_name("awkward")
MARCH = "2024-03-01 00:00:00"


@pytest.fixture(scope="module")
def take(spark, engines):
    """Read a log as `ingest` does. Gives its events as text, its rejects and its notes."""

    def take(path, source=None, **settings):
        source = source or LogSource.at(str(AWKWARD / path), InputSettings(**settings))
        read = read_source(spark, engines.scratch, source, first=True)
        rows = number_rows(read.rows, read.root).where("reason IS NULL").toArrow().sort_by("position").to_pylist()
        for row in rows:
            row["time"] = row["event_time"] and f"{row['event_time'].astimezone(UTC):%F %T}"
        return rows, read.counts.reasons, " ".join([*on_columns(source.layout, source.settings), *read.notes])

    return take


def column(rows, name):
    return [row[name] for row in rows]


def first(user, item, time=None, **more):
    return {"user_id": user, "item_id": item, "time": time, **more}


USUAL = first("12345678", "5863", "2024-03-01 10:00:05")
NOVEMBER = "2023-11-14 22:13:20"
GA4 = {"user": "user_pseudo_id", "item": "items.item_id", "time": "event_timestamp"}
MIND = {"user": 2, "time": 3, "item": 4, "time_format": "M/d/yyyy h:mm:ss a", "list_separator": " "}
DAYS = {"time_format": "yyyyMMdd"}

# The file; words of its refusal with no settings, if it has one; settings; its events and rejects; its first event.
CASES = [
    ("stray-quote.tsv", None, {}, 19, 1, first("u0", "i0", NOVEMBER)),
    ("objects-on-one-line.json", None, {}, 3, 1, first("u9", "i0", NOVEMBER)),
    ("spark-csv.csv", None, {}, 7, 0, first("u1", "i1", NOVEMBER)),
    ("float-ids.parquet", None, {}, 6, 1, USUAL),
    ("float-ids-days", None, {"whole_ids": True}, 4, 1, first("17", "5863", NOVEMBER)),
    ("savetxt.txt", None, {"whole_ids": True}, 6, 0, first("1", "1000", NOVEMBER)),
    ("r-write-csv.csv", None, {"whole_ids": True}, 3, 0, first("99999", "100000", NOVEMBER)),
    ("binary-ids.parquet", None, {}, 6, 0, first("f1" + "00" * 14 + "80", "0")),
    ("uuid-user.parquet", None, {}, 6, 0, first("00000000-aaaa-4bbb-8ccc-00000000ff00", "0", MARCH)),
    ("ga4-export.json", "input.item", GA4, 6, 0, first("12340.169000", "SKU0", NOVEMBER)),
    ("list-items.tsv", "input.list_separator", {"list_separator": " "}, 9, 0, first("u1", "11")),
    ("mind-behaviors.tsv", "input.user", MIND, 18, 0, first("U100", "N550", "2019-11-10 09:05:58")),
    ("adjacency.txt", "input.", {"list_separator": " "}, 19, 0, first("0", "11")),
    (
        "yoochoose-clicks.dat",
        "holds times.*input.time",
        {"user": 1, "time": 2, "item": 3},
        *(6, 0, first("1", "214500000", "2014-04-07 10:50:09")),
    ),
    ("pandas-index.csv", "input.header=true", {"header": True, "user": 2, "item": 3}, 6, 0, first("7", "31")),
    ("pipe-no-header.txt", None, {}, 6, 0, first("u0", "i0", "2024-03-01 10:00:05")),
    ("unknown-header.csv", "like a header", {"user": "session", "item": "track"}, 4, 0, first("s1", "t1")),
    ("delta-yyyymmdd", "time_format=yyyyMMdd$", DAYS, 4, 0, first("1", "5", MARCH)),
    ("hive-yyyymmdd", "time_format=yyyyMMdd$", DAYS, 12, 0, first("12345678", "5863", MARCH)),
    ("yyyymmdd-one-null.csv", "time_format=yyyyMMdd$", DAYS, 6, 1, first("u0", "i0", MARCH)),
    ("yyyymmddhh.csv", "yyyyMMddHH$", {"time_format": "yyyyMMddHH"}, 6, 0, first("u0", "i0", "2024-03-01 10:00:00")),
    ("tmall-mmdd.csv", "input.time=false", {"time": False}, 6, 0, first("0", "300")),
    ("time-is-duration.csv", "input.time=false", {"time": False}, 6, 0, first("u0", "i0")),
    ("zero-time.jsonl", None, {}, 4, 2, first("u1", "i1", "2024-03-02 10:01:05")),
    ("event-timestamp.csv", None, {}, 6, 0, first("u0", "SKU0", "2024-03-01 09:00:00")),
    ("ga4-flat.csv", None, {}, 6, 0, first("u0", "SKU0", "2024-03-01 09:00:00")),
    ("hm.csv", None, {}, 6, 0, first("aaaaaaaaaaaa", "0108775005", "2019-09-20 00:00:00")),
    ("hive-csv-date", None, {}, 4, 0, first("u1", "i1", MARCH)),
    (
        "date-and-time.csv",
        "input.clock",
        {"time": "date", "clock": "time"},
        *(6, 0, first("u0", "i0", "2024-03-01 15:00:00")),
    ),
    (
        "goodreads.json",
        None,
        {"time": "date_added", "time_format": "EEE MMM dd HH:mm:ss Z yyyy"},
        *(6, 0, first("u0", "0", "2017-10-10 16:40:11")),
    ),
    ("uuid-unused.parquet", None, {}, 6, 0, first("0", "0", MARCH)),
    ("float16.parquet", None, {}, 6, 0, USUAL | {"rating": 4.5}),
    ("hive-date/date=2024-03-01", None, {}, 6, 0, first("12345678", "5863", MARCH)),
    ("athena", "not text.*input.format=parquet", {"format": "parquet"}, 6, 0, USUAL),
    ("firehose", "input.format=json", {"format": "json"}, 6, 0, first("u0", "i0", NOVEMBER)),
    *((name, None, {}, 6, 0, USUAL) for name in ("log.parquet.gzip", "log.orc", "log.feather", "brotli.parquet")),
    ("int32-then-int64", None, {}, 12, 0, USUAL),
    ("hive-csv-type", None, {"event_type": "event_type"}, 4, 0, first("u1", "i1", NOVEMBER, event_type="purchase")),
]


@pytest.mark.parametrize(
    ("name", "refusal", "settings", "events", "rejects", "event"), CASES, ids=[c[0] for c in CASES]
)
def test_a_log_is_read_rightly_or_refused_with_a_setting(take, name, refusal, settings, events, rejects, event):
    if refusal:
        with pytest.raises(InputError, match=refusal):
            take(name)
    rows, reasons, _ = take(name, **settings)
    assert (len(rows), sum(reasons.values())) == (events, rejects)
    assert event.items() <= rows[0].items()


@pytest.mark.parametrize(
    ("name", "settings", "refusal"),
    [
        ("netflix.txt", {"separator": ","}, "its own user and item"),
        ("log.avro", {}, "is Avro"),
        ("log.avro", {"format": "text", "encoding": "cp1252"}, "not text; save it as Parquet"),
    ],
)
def test_what_no_setting_reads_is_refused(take, name, settings, refusal):
    with pytest.raises(InputError, match=refusal):
        take(name, **settings)


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("".join(f"{row},{row // 2},7\n" for row in range(6)), "number of the row"),
        ("".join(f"{row // 2},{1_700_000_000 + row},7\n" for row in range(6)), "holds times"),
        ("user,item,rating\na,b,1700000000\n", "input.rating=false"),
        ("user,item,date\na,b,202403011015\n", "yyyyMMddHHmm$"),
        ("user,item,date\na,b,20240301101500\n", "yyyyMMddHHmmss"),
        ("user;item;date\na;b;45322,5\n", "time_unit=spreadsheet"),
    ],
)
def test_a_column_taken_for_what_it_is_not_is_refused(take, tmp_path, text, refusal):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=refusal):
        take(tmp_path)


def test_truth_values_and_counts_are_labels(take):
    assert column(take("postgres-bool.csv")[0], "label") == [True, False] * 3
    assert column(take("click-counts.csv")[0], "label") == [True] * 6


def test_text_ids_stay_as_typed_and_what_looks_wrong_is_said(take):
    rows, _, notes = take("float-ids-days")
    assert column(rows, "user_id") == ["17", "18", "17.0", "18.0"]
    assert "input.whole_ids=true" in notes
    notes = take("goodreads.json")[2]
    assert "no column gives a time" in notes
    assert "input.time=date_added" in notes
    assert take("goodreads.json", time=False)[2] == ""


def test_a_list_is_its_events_in_order(take, tmp_path):
    assert column(take("list-items.parquet")[0], "item_id")[:3] == ["10", "11", "12"]
    rows, _, notes = take("otto.jsonl", user="session", item="events.aid")
    assert [(row["user_id"], row["item_id"], row["time"][11:]) for row in rows] == [
        ("1", "11", "22:00:00"),
        ("1", "12", "22:01:44"),
        ("2", "12", "22:00:00"),
    ]
    assert "events.type may be the event type" in notes
    lines = [{"item": [3, 1.0, 3]}, {"item": []}, {"item": "x"}, {"item": [4, 5], "stars": [1]}]
    (tmp_path / "log.json").write_text("\n".join(json.dumps(line | {"user": 1, "ts": 1.7e9}) for line in lines))
    rows, reasons, _ = take(tmp_path)
    assert [(row["item_id"], row["sequence"]) for row in rows] == [("3", 0), ("1", 1), ("3", 2), ("x", 0)]
    assert reasons == {"no item": 1, "lists of different lengths": 2}


def test_whole_numbers_are_the_same_ids_however_each_file_stores_them(take, tmp_path):
    kinds = pa.float64(), pa.float32(), pa.decimal128(12, 2), pa.uint32(), pa.string(), pa.binary()
    for number, kind in enumerate(kinds):
        users = pa.array([Decimal(12345678)], kind) if number == 2 else pa.array(["12345678"]).cast(kind)
        times = pa.array([datetime(2024, 3, 1)]) if number % 2 else [1_709_251_200]
        columns = {"user": users, "item": [number], "time": times, "rating": [None]}
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet", use_deprecated_int96_timestamps=number == 1)
    rows, _, _ = take(tmp_path)
    assert [(row["user_id"], row["item_id"], row["time"]) for row in rows] == [
        ("12345678", str(number), MARCH) for number in range(len(kinds))
    ]
    pq.write_table(pa.table({"user": [2.0**53], "item": [1]}), tmp_path / "0.parquet")
    with pytest.raises(InputError, match="too large for its floats"):
        take(tmp_path / "0.parquet")


def test_lines_that_the_parser_never_met_stop_the_read(take, tmp_path):
    (tmp_path / "a.csv").write_text('\ufeffuser,item,note\r\n\r\na,b,"two\rlines"\n,,\nc,d,e')
    (tmp_path / "b.csv").write_text("\ufeff")
    rows, _, notes = take(tmp_path, time=False)
    assert (len(rows), notes) == (2, "1 lines go on with a quoted cell of the line before")
    source = LogSource.at(str(tmp_path), InputSettings())
    (tmp_path / "a.csv").write_text("user,item,note\nc,d,e\n")
    with pytest.raises(JobError, match="has 6 lines or rows, but 2 were read"):
        take(None, source)
