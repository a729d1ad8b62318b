"""Logs as people have them: what `inspect` shows, what is refused, and what the limits keep out."""

import gzip
import json
import resource
import socket

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.preparation.inspection import inspect
from tailwise.pipelines.errors import InputError
from tests.jobs import shop
from tests.jobs.processes import Command


def test_inspect_shows_what_a_log_holds_and_writes_nothing(context_of, tmp_path):
    rows = [(f"u{n % 2}", item, shop.START + n, "view", "") for n, item in enumerate("aaaaaabbc\x07")]
    log = shop.write(tmp_path / "log.csv", [*rows, ("null", "a", 1, "", "")], ("User", "SKU", "ts", "action", "more"))
    context = context_of(tmp_path / "lake")
    results = dict(inspect(context, log))
    layout, found = results.values()
    assert layout["columns"] == {"user": "User", "item": "SKU", "time": "ts", "event_type": "action"}
    assert [found[key] for key in ("events", "users", "items", "last_time")] == [10, 2, 4, "2023-11-15 00:00:09"]
    assert [point["share"] for point in found["curve"]] == [0.6, 0.8, 0.9, 1]
    assert (found["gini"], found["sample"][1]["user"]) == (pytest.approx(16 / 30), "u1")
    text = " ".join(str(piece) for job in results for piece in describe(job, results, context.config))
    assert "rejected, placeholder for the user: 1" in text
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [("a", "b"), ("NA", "b"), ("null", "b")],
            r"placeholder for the user.*input\.missing_ids.*input\.max_rejected",
        ),
        ([("a", "b"), ("a", "b"), ("a", "b" * 2049)], r"id too long.*input\.max_id_length"),
        ([("a", "b"), ("a", "b"), ("a", "9.78E+12")], "rounded by a spreadsheet"),
    ],
)
def test_a_refusal_names_the_setting_and_leaves_no_lake(context_of, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        ingest(context_of(tmp_path / "lake"), shop.write(tmp_path / "log.csv", rows, ("user", "item")))
    assert not (tmp_path / "lake").exists()


def test_an_endless_line_is_refused_in_less_memory_than_it_has(tmp_path):
    log, cap = tmp_path / "log.csv.gz", 1 << 30
    log.write_bytes(gzip.compress(b"user,item\na,b\n" * 300) + gzip.compress(b"x" * (1 << 24)) * 256)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))}
    code, output = Command("ingest", log, "--lake", tmp_path / "lake", **limit).end()
    assert (code, "raise input.max_line_length" in output, (tmp_path / "lake").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_bot_with_five_million_events_is_left_out_on_a_small_heap(tmp_path):
    times = pa.array(range(shop.START, shop.START + 5_000_000))
    (tmp_path / "log").mkdir()
    bot = {"user": pa.repeat("bot", len(times)), "item": pa.repeat("i9", len(times)), "time": times}
    pq.write_table(pa.table(bot), tmp_path / "log/bot.parquet")
    pq.write_table(pa.table(list(zip(*shop.rows(0), strict=True)), list(bot)), tmp_path / "log/people.parquet")
    output = Command("prepare", tmp_path / "log", "--lake", tmp_path / "lake", "--set=spark.memory=1g").succeeds()
    lake = LakeStore.at(tmp_path / "lake")
    assert "filter.max_user_events" in output
    assert (lake.table("events").count(), sum(len(row["items"]) for row in lake.records("sequences"))) == (
        5_000_300,
        300,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "rows"),
    [
        ("ml-latest-small_ratings.csv", [], 100_004),
        ("ml-100k.inter", [], 100_000),
        ("diginetica_sample_train-item-views.csv", ["input.user=session_id"], 12_391),
        ("AMAZON_FASHION_5.json.gz", [], 3_176),
    ],
)
def test_public_exports_need_at_most_their_column_names(context_of, data, tmp_path, name, settings, rows):
    context = context_of(tmp_path, *settings)
    found = ingest(context, str(data / "formats" / name))
    assert (found["events"] + found["duplicates"], found["rejects"]) == (rows, 0)
    assert all(1995 <= row["event_time"].year <= 2018 for row in context.lake.records("events"))


@pytest.mark.slow
def test_doctor_passes_here_and_names_what_is_missing_there(tmp_path):
    lake = f"--lake={tmp_path / 'lake'}"
    assert "FAILED" not in Command("doctor", lake).succeeds()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        master = f"--set=spark.master=spark://127.0.0.1:{closed.getsockname()[1]}"
        code, output = Command(
            "doctor", lake, master, "--set=train.device=cuda", "--set=train.workers=99", "--json"
        ).end()
    checks = json.loads(output[output.index("{") :])["doctor"]["checks"]
    assert (code, [name for name, check in checks.items() if not check["passed"]]) == (1, ["Spark", "GPUs"])
    assert not any(tmp_path.iterdir())
