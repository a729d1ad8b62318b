"""A lake of format 1, from a simulated shop. Every release must open it: never make this file anew."""

import json
import tarfile
from pathlib import Path

import pytest

from tailwise.jobs.config import load_config
from tailwise.jobs.config.trees import flattened
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.lake import LakeStore, ids, runs
from tailwise.jobs.lake.catalogue import TABLES
from tailwise.jobs.lake.upgrade import EARLIER_DEFAULTS
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.operations.status import status
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.run import run
from tailwise.jobs.serving.service.loaded import LoadedRun
from tailwise.jobs.training import lookup
from tailwise.jobs.training.train import choose, train
from tailwise.pipelines import filters, schemas
from tailwise.pipelines.settings import FilterSettings
from tailwise.recmodels.recommender import Recommender
from tests.jobs import shop

SMALL = ["model.width=8", "model.max_len=10", "train.epochs=4", "train.learning_rate=0.01", "evaluate.ks=[10]"]
SETTINGS = [*SMALL, *(f"{key}={json.dumps(value)}" for key, value in flattened(EARLIER_DEFAULTS))]
IID = ["model.backbone=mf", "model.method=iid"]
MF = [*SETTINGS, *IID]
SIZES = {
    "events": 900,
    "item_popularity": 40,
    "propensities": 40,
    "sequences": 60,
    "rejects": 1,
    "users": 60,
    "items": 40,
    "steps": 8,
    "runs": 2,
    "metrics": 412,
    "user_metrics": 504,
    "recommendations": 1200,
}


@pytest.fixture
def lake(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return LakeStore.at(tmp_path / "lake")


def test_its_tables_open_its_runs_keep_their_ids_and_its_models_give_their_stored_lists(lake, context_of):
    assert {name: len(rows) for name in TABLES if (rows := lake.records(name))} == SIZES
    assert [row["model"] for row in status(lake)["runs"]] == ["sasrec/dcr", "mf/iid"]
    events = sorted(lake.records("events"), key=lambda row: (row["event_time"], row["position"]))
    for settings in ([*SETTINGS, "model.user_width=4"], MF):
        run_id = lookup.trained(context_of(lake.root, *settings)).run_id
        model = Recommender(lake.model(run_id))
        for user, items in shop.listed(lake, "recommendations", run_id).items():
            history = [row["item_id"] for row in events if row["user_id"] == user]
            assert [item for item, _ in model.recommend(history, user)] == items


def test_its_runs_are_found_done_by_commands_that_name_the_earlier_defaults(lake, context_of):
    ids_before, context = {row["run_id"] for row in lake.records("runs")}, context_of(lake.root, *MF)
    run_id = train(context)["run_id"]
    assert evaluate(context)["metrics"] == lake.records("metrics", run_id=run_id) != []
    assert {row["run_id"] for row in lake.records("runs")} == ids_before
    assert ((lake.model(run_id) / "final").exists(), len(lake.records("steps"))) == (False, SIZES["steps"])


def test_its_runs_are_used_by_their_ids_alone_and_their_lists_are_served(lake, context_of):
    for row in runs.run_rows(lake):
        run_id, config = row["run_id"], runs.config_of(row)
        assert ids.run_id(config, row["dataset_id"]) == runs.first_stage_id(row) == run_id
        assert lookup.trained(context_of(lake.root), run_id).config.model == config.model
        live = LoadedRun(lake, run_id)
        for user, items in shop.listed(lake, "recommendations", run_id).items():
            assert live.written(user, 10).items == items


def test_it_keeps_sasrec_with_dcr_as_its_default_even_once_those_runs_are_gone(lake, context_of):
    assert choose(context_of(lake.root))[0].config.model == load_config().model
    clean(context_of(lake.root, "clean.keep_runs=0"))
    context, choice = choose(context_of(lake.root))
    assert (lake.records("runs"), context.config.model.title, choice["searched"]) == ([], "sasrec/dcr", False)


def test_its_tables_gain_new_columns_which_are_null_in_its_own_rows(lake, context_of):
    new = {"steps": "seconds", "recommendations": "explored"}
    assert not any(column in lake.files(name).schema.names for name, column in new.items())
    run_id = recommend(context_of(lake.root, *MF, "recommend.explore=0.5"))["run_id"]
    assert all(column in lake.files(name).schema.names for name, column in new.items())
    marks = {(row["run_id"] == run_id, row["explored"]) for row in lake.records("recommendations")}
    assert marks == {(True, True), (True, False), (False, None)}
    assert (lake.steps("recommend")[run_id].seconds > 0, lake.records("steps", job="shards")[0]["seconds"]) == (
        True,
        None,
    )


def test_spark_reads_its_events_with_todays_columns(lake, context_of):
    events = context_of(lake.root).tables().read("events")
    assert "weight" not in lake.files("events").schema.names
    assert events.columns == list(schemas.EVENTS)
    assert filters.positives(events, FilterSettings()).where("weight IS NULL AND event_type IS NULL").count() == 900


@pytest.mark.slow
def test_it_takes_another_night_under_todays_defaults(lake, context_of, tmp_path):
    context, events = (
        context_of(lake.root, *SMALL, *IID, "train.warm_start=true", "clean.history_hours=0"),
        lake.records("events"),
    )
    rows = [(row["user_id"], row["item_id"], row["event_time"], row["label"]) for row in events]
    rows.append(("new", "item", max(row[2] for row in rows), 1))
    assert ingest(context, shop.write(tmp_path / "log.csv", rows, ("user", "item", "time", "label")))["events"] == 1
    assert sum(row["shown"] for row in lake.records("daily_counts")) == len(rows)
    results = dict(run(context, None, publishes=True))
    assert json.loads(runs.find_run(lake, results["train"]["starts_from"])["config"])["model"]["method"] == "iid"
    clean(context)
    assert (status(lake)["current"], len(lake.read("events", 0))) == (results["train"]["run_id"], len(events))
