"""Recording a night's figures, in the lake and in Prometheus' text format."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from tailwise.jobs.config import Config
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.results import ListFigures, Overview
from tailwise.jobs.lake import LakeStore, runs
from tailwise.jobs.lake.catalogue import NIGHT_FIGURES
from tailwise.jobs.lake.deliveries import STREAMS
from tailwise.jobs.lake.nights import Night, nights, store_night
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.dataset import FINAL, FRESH
from tailwise.recmodels.training.progress import stored_curve

MEANINGS = {
    "accuracy": "NDCG of the top lists on test.",
    "bestseller_accuracy": "NDCG of the bestseller list on test.",
    "like_rate": "The share of listed items that people like, estimated from random traffic.",
    "average_popularity": "The mean number of training events of a listed item.",
    "gini": "How unevenly the items are listed, from 0 to 1.",
    "coverage": "The share of the catalogue that is in some list.",
    "cold_share": "The share of test targets that are newer than the model.",
    "items_hit": "How many items were taken on test by a user whose list held them.",
    "hits_outside_head": "How many of those hits are not on bestsellers.",
    "hit_gini": "How unevenly the items share the hits, from 0 to 1.",
    "events": "Events in the dataset.",
}


def check_prometheus(config: Config) -> None:
    if (file := config.track.prometheus) and (file.is_dir() or not file.parent.is_dir()):
        raise InputError(f"track.prometheus must name a file in a folder that exists, not {file}")


def record_night(context: Context, run_id: str) -> None:
    """Keep an evaluated run's figures and its jobs' durations, once, and write them where ``track.prometheus`` says."""
    lake, earlier = context.lake, nights(context.lake)
    night = next((night for night in earlier if night["run_id"] == run_id), None)
    if night is None and (evaluated := lake.steps("evaluate").get(run_id)):
        since = datetime.fromisoformat(earlier[-1]["finished_at"]) if earlier else datetime.min.replace(tzinfo=UTC)
        night = _night(context, run_id, cast(Overview, evaluated.result), since)
        store_night(lake, night)
    if night and (file := context.config.track.prometheus):
        write_whole(file, prometheus_text(night).encode())


def prometheus_text(night: Night) -> str:
    """Write a night's figures as gauges."""
    gauges: list[tuple[str, str, Mapping[str, object]]]
    gauges = [(name, MEANINGS[name], {"": night.get(name)}) for name in (*NIGHT_FIGURES, "events")]
    ended = datetime.fromisoformat(night["finished_at"]).timestamp()
    gauges.append(("finished_timestamp_seconds", "When the night ended.", {"": ended}))
    by_job = {f'{{step="{job}"}}': seconds for job, seconds in night["seconds"].items()}
    lines = []
    for name, meaning, values in [*gauges, ("duration_seconds", "How long each job took.", by_job)]:
        if known := [f"tailwise_{name}{labels} {value}" for labels, value in values.items() if value is not None]:
            lines += [f"# HELP tailwise_{name} {meaning}", f"# TYPE tailwise_{name} gauge", *known]
    return "\n".join(lines) + "\n"


def _night(context: Context, run_id: str, evaluation: Overview, since: datetime) -> Night:
    run = runs.finished_run(context.lake, run_id, run_id)
    dataset, test = context.popularity_of(run["dataset_id"]), evaluation["headline"].get("test")
    model, popular = (test["model"], test["most_popular"]) if test else (ListFigures(), ListFigures())
    targets = evaluation["census"]["test"]["events"] if test else None
    liked = evaluation["likes"]["model"]["dr"] if "likes" in evaluation else None
    return Night(
        run_id=run_id,
        model=runs.config_of(run).model.title,
        finished_at=datetime.now(UTC).isoformat(),
        last_event=datetime.fromtimestamp(last, UTC).isoformat() if (last := dataset["last_time"]) else None,
        events=dataset["events"],
        k=test["k"] if test else None,
        accuracy=model.get("accuracy"),
        bestseller_accuracy=popular.get("accuracy"),
        like_rate=liked["value"] if liked and liked["low"] is not None else None,
        average_popularity=model.get("average_popularity"),
        gini=model.get("gini"),
        coverage=model.get("coverage"),
        cold_share=targets["cold"] / targets["evaluated"] if targets else None,
        items_hit=model.get("items_hit"),
        hits_outside_head=model.get("hits_outside_head"),
        hit_gini=model.get("hit_gini"),
        seconds=_seconds(context.lake, run, since),
    )


def _seconds(lake: LakeStore, run: runs.RunRow, since: datetime) -> dict[str, float]:
    """Add up the steps of a run and its dataset, the ingests since the last night, and the epochs of its models."""
    seconds: dict[str, float] = defaultdict(float)
    ingests = [stream.job for stream in STREAMS]
    for step in lake.step_rows():
        own = step["job"] in ingests or step["key"].startswith((run["run_id"], run["dataset_id"]))
        if own and step["seconds"] and step["finished_at"] > since and step["job"] not in ("start", "sweep"):
            seconds["ingest" if step["job"] in ingests else step["job"]] += step["seconds"]
    for run_id in {run["run_id"], runs.first_stage(lake, run["run_id"])["run_id"]}:
        for job, folder in (("train", ""), ("train", FRESH), ("final_fit", FINAL)):
            seconds[job] += _training_seconds(lake.model(run_id) / folder if folder else lake.model(run_id))
    return {job: round(took, 1) for job, took in seconds.items() if took}


def _training_seconds(folder: Path) -> float:
    return sum(epoch.seconds for epoch in stored_curve(folder)) if (folder / "model.json").exists() else 0.0
