"""Recording a night's figures, in the lake and in Prometheus' text format."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, Record, runs
from tailwise.jobs.lake.catalogue import NIGHT_FIGURES, SCHEMAS
from tailwise.jobs.lake.deliveries import STREAMS
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.dataset import FINAL
from tailwise.recmodels.training.progress import stored_curve

MEANINGS = {
    "accuracy": "NDCG of the top lists on test.",
    "bestseller_accuracy": "NDCG of the bestseller list on test.",
    "like_rate": "The share of listed items that people like, estimated from random traffic.",
    "average_popularity": "The mean number of training events of a listed item.",
    "gini": "How unevenly the items are listed, from 0 to 1.",
    "coverage": "The share of the catalogue that is in some list.",
    "cold_share": "The share of test targets that are newer than the model.",
    "events": "Events in the dataset.",
}


def check_prometheus(config: Config) -> None:
    if (file := config.track.prometheus) and (file.is_dir() or not file.parent.is_dir()):
        raise InputError(f"track.prometheus must name a file in a folder that exists, not {file}")


def record_night(context: Context, run_id: str) -> None:
    """Keep an evaluated run's figures and its jobs' durations, once, and write them where ``track.prometheus`` says."""
    lake, earlier = context.lake, context.lake.records("nights")
    row = next((row for row in earlier if row["run_id"] == run_id), None)
    if row is None and (evaluated := lake.steps("evaluate").get(run_id)):
        since = max((row["finished_at"] for row in earlier), default=datetime.min.replace(tzinfo=UTC))
        row = _night(lake, run_id, evaluated.result, since)
        lake.replace("nights", [pa.Table.from_pylist([row], SCHEMAS["nights"].remove(0))], run_id=run_id)
    if row and (file := context.config.track.prometheus):
        write_whole(file, prometheus_text(row).encode())


def prometheus_text(night: Record) -> str:
    """Write a row of ``nights`` as gauges."""
    gauges = [(name, MEANINGS[name], {"": night[name]}) for name in (*NIGHT_FIGURES, "events")]
    gauges.append(("finished_timestamp_seconds", "When the night ended.", {"": night["finished_at"].timestamp()}))
    by_job = {f'{{step="{job}"}}': seconds for job, seconds in json.loads(night["seconds"]).items()}
    lines = []
    for name, meaning, values in [*gauges, ("duration_seconds", "How long each job took.", by_job)]:
        if known := [f"tailwise_{name}{labels} {value}" for labels, value in values.items() if value is not None]:
            lines += [f"# HELP tailwise_{name} {meaning}", f"# TYPE tailwise_{name} gauge", *known]
    return "\n".join(lines) + "\n"


def _night(lake: LakeStore, run_id: str, evaluation: Record, since: datetime) -> Record:
    run = runs.finished_run(lake, run_id, run_id)
    dataset, test = lake.steps("popularity")[run["dataset_id"]].result, evaluation.get("headline", {}).get("test", {})
    targets = evaluation.get("census", {}).get("test", {}).get("events", {})
    liked = evaluation.get("likes", {}).get("model", {}).get("dr")
    return {name: test.get("model", {}).get(name) for name in NIGHT_FIGURES} | {
        "model": runs.config_of(run).model.title,
        "finished_at": datetime.now(UTC),
        "last_event": dataset.get("last_time") and datetime.fromtimestamp(dataset["last_time"], UTC),
        "events": dataset["events"],
        "k": test.get("k"),
        "bestseller_accuracy": test.get("most_popular", {}).get("accuracy"),
        "like_rate": liked["value"] if liked and liked["low"] is not None else None,
        "cold_share": targets["cold"] / targets["evaluated"] if targets.get("evaluated") else None,
        "seconds": json.dumps(_seconds(lake, run, since)),
    }


def _seconds(lake: LakeStore, run: runs.RunRow, since: datetime) -> dict[str, float]:
    """Add up the steps of a run and its dataset, the ingests since the last night, and the epochs of its models."""
    seconds: dict[str, float] = defaultdict(float)
    ingests = [stream.job for stream in STREAMS]
    for step in sorted(lake.records("steps"), key=lambda step: step["finished_at"]):
        own = step["job"] in ingests or step["key"].startswith((run["run_id"], run["dataset_id"]))
        if own and step["seconds"] and step["finished_at"] > since and step["job"] not in ("start", "sweep"):
            seconds["ingest" if step["job"] in ingests else step["job"]] += step["seconds"]
    for run_id in {run["run_id"], runs.first_stage(lake, run["run_id"])["run_id"]}:
        for job, folder in (("train", lake.model(run_id)), ("final_fit", lake.model(run_id) / FINAL)):
            seconds[job] += _training_seconds(folder)
    return {job: round(took, 1) for job, took in seconds.items() if took}


def _training_seconds(folder: Path) -> float:
    return sum(epoch.seconds for epoch in stored_curve(folder)) if (folder / "model.json").exists() else 0.0
