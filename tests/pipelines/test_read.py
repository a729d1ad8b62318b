import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwise.pipelines.errors import InputError

IDS = ["u-17", "9007199254740993", "007", "7", "Ünï'码"]
ROWS = [(user, item, 4.5, 1_700_000_001 + n) for n, (user, item) in enumerate(zip(IDS, IDS[::-1], strict=True))]
NAMES = ("user_id", "item_id", "rating", "timestamp")


def lines(separator, rows, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


def parquet(times):
    sink = pa.BufferOutputStream()
    columns = list(zip(*ROWS, strict=True))
    pq.write_table(
        pa.table([*map(list, columns[:3]), pa.array(columns[3], pa.timestamp("s")).cast(times)], NAMES), sink
    )
    return sink.getvalue().to_pybytes()


FORMS = {
    "comma.csv": lines(",", [NAMES, *ROWS]),
    "tab.data": lines("\t", ROWS),
    "space.txt": lines("  ", ROWS, end=" \n"),
    "colons.dat": lines("::", ROWS),
    "excel [1] +%20.csv": b"\xef\xbb\xbf" + lines("; ", [NAMES, *ROWS], end="\r\n\r\n").replace(b"4.5", b"4,5"),
    "titled.csv": b"Orders,,,\r" + lines("\xa0, ", [NAMES, *ROWS], end="\r"),
    "quoted.csv.gz": gzip.compress(lines(",", [[f'"{cell}"' for cell in row] for row in [NAMES, *ROWS]])),
    "lines.jsonl": "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS).encode(),
    "nested.json": "\n".join(
        json.dumps({"user": {"id": user}, "item": {"id": item}, "stars": stars, "ts": time, "more": [{}]})
        for user, item, stars, time in ROWS
    ).encode(),
    "broken cell.csv": lines(",", [(*NAMES, "note"), *((*row, '"two\r\nlines, ""one"" cell"') for row in ROWS)]),
    "micros.parquet": parquet(pa.timestamp("us", "UTC")),
    "nanos.parquet": parquet(pa.timestamp("ns")),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_events_with_ids_unchanged(read, tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    rows = read(tmp_path / name)
    assert [(r["user_id"], r["item_id"], r["rating"], r["event_time"].timestamp()) for r in rows] == ROWS
    assert {(r["reason"], r["source"], r["source_name"]) for r in rows} == {(None, str(tmp_path / name), name)}


def test_the_config_gives_an_encoding_and_names_nested_fields(read, tmp_path):
    record = {"a": {"id": "Zoë"}, "b": {"id": "€1", "a.b": 2}, "type": "buy"}
    (tmp_path / "log.jsonl").write_bytes(json.dumps(record, ensure_ascii=False).encode("cp1252") + b"\n")
    (row,) = read(tmp_path, encoding="cp1252", user="a.id", item="b.id", rating="b.a.b", event_type="type")
    assert [row[name] for name in ("user_id", "item_id", "rating", "event_type")] == ["Zoë", "€1", 2, "buy"]
    assert row["source"] == str(tmp_path / "log.jsonl")


def test_json_numbers_keep_their_digits_and_bad_lines_are_rejected(read, tmp_path):
    (tmp_path / "log.json").write_text('{"user": 9007199254740993, "item": 7}\n{"user": 1, "it\n{"user": 2}\n')
    good, cut, short = read(tmp_path)
    assert (good["user_id"], good["item_id"], good["reason"]) == ("9007199254740993", "7", None)
    assert (cut["reason"], short["reason"]) == ("not a JSON object", "no item")


def test_every_spelling_of_a_time_is_the_same_instant(read, tmp_path):
    spellings = ["1700006400", "1700006400.0", "1700006400000", "1700006400000000", "1700006400000000000"]
    spellings += [
        "1.7000064e9",
        '"1700006400,0"',
        "2023-11-15",
        "2023/11/15 0:00",
        "2023-11-15 00:00:00",
        "2023-11-15T00:00:00Z",
        "2023-11-15T01:00:00+01:00",
    ]
    (tmp_path / "log.csv").write_bytes(lines(",", [("user", "item", "time"), *((1, 2, time) for time in spellings)]))
    assert [row["event_time"] for row in read(tmp_path)] == [datetime(2023, 11, 15, tzinfo=UTC)] * len(spellings)


def test_the_config_gives_a_time_format_or_unit(read, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,day,tick,serial\n1,2,03/04/2025,1500,45365.416667\n")
    assert read(tmp_path, time="serial", time_unit="spreadsheet")[0]["event_time"] == datetime(
        2024, 3, 14, 10, tzinfo=UTC
    )
    assert read(tmp_path, time="day", time_format="dd/MM/yyyy")[0]["event_time"] == datetime(2025, 4, 3, tzinfo=UTC)
    assert read(tmp_path, time="tick", time_unit="ms")[0]["event_time"].timestamp() == 1.5
    with pytest.raises(InputError, match=r"input\.time_format"):
        read(tmp_path, time="day", time_format="jj.%m")


def test_bad_rows_keep_their_text_and_get_a_reason(read, tmp_path):
    reasons = {
        b"1,2,5,10,1": None,
        b"1,2,,10,0": None,
        b"1,2,5": "not 5 fields",
        b"1,2,5,10,1,extra": "not 5 fields",
        b'1,"2,5,10,1': "not 5 fields",
        b",2,5,10,1": "no user",
        b"NA,2,5,10,1": "placeholder for the user",
        b"1,2,NA,10,1": None,
        b"1,2,inf,10,1": "rating is not a number",
        b"1,2,5,,1": "no time",
        b"1,2,5,03/04/2025,1": "unreadable time",
        b"1,2,5,10:30:00,1": "unreadable time",
        b"1,2,5,1e30,1": "unreadable time",
        b"1,2,5,10,0.5": "label is not 0 or 1",
        b"\xe9,2,5,10,1": "not UTF-8",
    }
    (tmp_path / "log.csv").write_bytes(b"\n".join([b"user,item,rating,time,label", *reasons]))
    expected = [(reason, reason and raw.decode(errors="replace")) for raw, reason in reasons.items()]
    assert [(row["reason"], row["raw"]) for row in read(tmp_path, damage="reject", earliest="1970-01-01")] == expected


@pytest.mark.parametrize("block_bytes", ["300", "134217728"])
def test_rows_keep_their_order_across_files_and_blocks(spark, read, tmp_path, block_bytes):
    for name, items in (("a.txt", range(50)), ("b.txt", range(50, 400)), ("c.txt", range(400, 410))):
        (tmp_path / name).write_bytes(lines(" ", (("u", item) for item in items)))
    spark.conf.set("spark.sql.files.maxPartitionBytes", block_bytes)
    try:
        rows = read(tmp_path)
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert [(row["position"], int(row["item_id"])) for row in rows] == [(n, n) for n in range(410)]
    assert (rows[399]["source_name"], rows[399]["source_row"]) == ("b.txt", 350)


def test_a_file_cut_short_is_named(read, tmp_path):
    whole = gzip.compress(lines(",", ((n, n * n) for n in range(50_000))))
    (tmp_path / "log.csv.gz").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=r"log\.csv\.gz.*cut short"):
        read(tmp_path)
