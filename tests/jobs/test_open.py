"""``tailwise.open``: the jobs from a program that has a Spark and a life of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake

import tailwise
from tailwise.jobs.lake import LakeStore, Step
from tailwise.jobs.lake.catalogue import SCHEMAS
from tests.jobs import shop

KNN = {"model": {"backbone": "itemknn", "method": "none"}, "shards.at_least": 2, "gate.popular_loss": None}


def day(number):
    return pd.DataFrame(shop.rows(number, 600), columns=["user", "item", "time"])


def process_state(spark):
    assert spark.range(3).count() == 3  # it lives; and Delta sets properties at a session's first query
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    variables = {name: os.environ[name] for name in os.environ if not name.startswith("KMP_")}  # scikit-learn's import
    return variables | spark.conf.getAll | {"handlers": handlers, "folder": Path.cwd()}


def test_frames_go_through_every_job_on_the_callers_spark_and_nothing_else_changes(spark, tmp_path, capfd):
    lake, before = tailwise.open(tmp_path / "lake", KNN), process_state(spark)
    assert not (tmp_path / "lake").exists()
    assert lake.ingest(day(0))["events"] == 600
    results = lake.run(spark.createDataFrame(day(1)), publish=True)
    assert results["popularity"]["events"] == len(lake.table("events")) == 1200
    assert lake.default_run() == results["publish"]["current"] == results["train"]["run_id"]
    assert lake.evaluate(lake.default_run()) == results["evaluate"]
    assert lake.run(day(0))["ingest"]["duplicates"] == 600

    lists = lake.recommendations().to_pandas()
    assert set(lists.user_id) == {*day(0).user, *day(1).user}
    assert len(lake.recommender().recommend([lists.item_id[0]])) == 10
    assert lake.score(lists[["user_id", "item_id"]][:7])["rows"] == len(lake.table("scores")) == 7
    assert lake.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").exists()
    assert [row["run_id"] for row in lake.status()["runs"]] == [lake.default_run()]

    gone = lists.item_id.mode()[0]
    lake = lake.with_settings({"rules.available": "stock"})
    lake.ingest_items(pd.DataFrame({"item": lists.item_id.unique(), "stock": 1}))
    lake.recommend()
    assert gone in lake.recommendations()["item_id"].to_pylist()
    assert lake.ingest_items(pd.DataFrame({"item": [gone], "stock": [0]}))["new"] == 0
    assert gone not in lake.recommendations()["item_id"].to_pylist()  # the live lists follow

    assert process_state(spark) == before
    assert capfd.readouterr().out == ""
    assert not (tmp_path / "lake" / ".tailwise-scratch").exists()


@pytest.mark.parametrize("role", ["item", "user"])
def test_attributes_come_from_frames_and_files_and_replace_only_their_own_values(tmp_path, role):
    lake = tailwise.open(tmp_path / "lake")
    add = getattr(lake, f"ingest_{role}s")
    first = add(pd.DataFrame({f"{role}_id": [1, 2], "country": ["NO", "PE"], "tags": ["a|b", "c"]}))
    assert (first["new"], first["kinds"]) == (2, {"country": "category", "tags": "tags"})
    changes = shop.write(tmp_path / "changes.csv", [(2, "FI"), (3, "GH")], (role, "country"))
    second = add(changes)
    assert [second[key] for key in ("rows", "new", "total")] == [2, 1, 3]
    assert add(changes)["version"] == second["version"] > first["version"]
    rows = lake.table(f"{role}_attributes").to_pylist()
    assert {(row[f"{role}_id"], row["attribute"]): row["values"] for row in rows if row["values"]} == {
        ("1", "country"): ["NO"],
        ("1", "tags"): ["a", "b"],
        ("2", "country"): ["FI"],
        ("2", "tags"): ["c"],
        ("3", "country"): ["GH"],
    }
    with pytest.raises(tailwise.InputError, match=f"looks like the {role}"):
        add(pd.DataFrame({"who": [77], "country": ["NO"]}))
    assert add(pd.DataFrame({"who": [1], "country": ["SE"]}))["id"] == "who"  # as it holds a known id


def test_a_job_that_writes_needs_the_lakes_lock(tmp_path):
    lake = tailwise.open(tmp_path, KNN)
    with LakeStore.at(tmp_path).locked(), pytest.raises(tailwise.JobError, match="another command is writing"):
        lake.ingest(day(0))


def test_mistakes_are_named_at_once(tmp_path):
    with pytest.raises(tailwise.InputError, match="epochs"):
        tailwise.open(tmp_path, {"train.epoch": 3})
    with pytest.raises(tailwise.InputError, match="no table 'events'"):
        tailwise.open(tmp_path).table("events")
    with pytest.raises(tailwise.InputError, match="has no events"):
        tailwise.open(tmp_path).with_settings(KNN).train()


def test_a_table_from_before_a_column_was_added_reads_as_null_and_takes_new_rows(tmp_path):
    lake, earlier = LakeStore.at(tmp_path), SCHEMAS["steps"].remove(SCHEMAS["steps"].get_field_index("finished_at"))
    row = {"job": "train", "key": "a", "settings": "{}", "result": "{}"}
    write_deltalake(lake.path("steps"), pa.Table.from_pylist([row], earlier))
    assert lake.records("steps") == [row | {"finished_at": None, "seconds": None}]
    lake.finish("train", "b", Step({}, {}))
    assert {row["key"]: row["finished_at"] is None for row in lake.records("steps")} == {"a": True, "b": False}


@pytest.mark.slow
def test_a_method_that_starts_spark_prints_nothing(tmp_path):
    day(0).to_csv(tmp_path / "log.csv", index=False)
    code = "import logging, tailwise; {}; tailwise.open('lake{}').prepare('log.csv')"
    quiet, told = (
        subprocess.run([sys.executable, "-c", code.format(start, n)], cwd=tmp_path, capture_output=True, check=True)
        for n, start in enumerate(("pass", "logging.basicConfig(level='DEBUG')"))
    )
    assert quiet.stdout + quiet.stderr == b""
    assert b"DEBUG:tailwise.spark:" in told.stderr
