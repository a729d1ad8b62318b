"""Which earlier run a training starts from. It must not have learned from what this one holds out."""

import math

from tailwise.jobs.context import Context
from tailwise.jobs.lake import LakeStore, ids, runs
from tailwise.jobs.lake.datasets import PopularityResult, datasets
from tailwise.jobs.lake.deliveries import EVENTS, STREAMS
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.releases import STANDING, releases
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.settings.two_stage import LARGE_LOG

_RANDOM_SPLITS = ("per_item", "intervened")
_SHAPE = ("backbone", "method", "matching", "width", "user_width", "max_len", "blocks", "heads", "time_gaps")
_MORE_EVENTS, _STALE = 0.025, 0.25
"""A two-stage model is fitted in full again once the log has grown by this share, or by so much of a live span."""


def start_of(context: Context, run: RunInputs) -> str | None:
    """Give the run that a training starts from, if any. It is chosen once, so that a resumed one has the same start."""
    if run.config.model.ranks_candidates:
        full = _full_fit(context.lake, run)
        return full and context.once("start", run.run_id, {}, lambda: {"from": full})["from"]
    if not run.config.train.warm_start or not run.config.model.learns:
        return None
    if run.config.train.replay is not None and run.config.split.kind_for(EVENTS.timed(context.lake)) != "time":
        raise InputError("train.replay tells new events by their times, so it needs the time split")
    found: str | None = context.once("start", run.run_id, {}, lambda: {"from": _choose(context, run)})["from"]
    return found


def _choose(context: Context, run: RunInputs) -> str | None:
    wanted, split = run.config.train.warm_start, run.config.split
    if split.hold_out and split.kind in _RANDOM_SPLITS:
        raise InputError(f"train.warm_start cannot go with the {split.kind} split, which holds out old events too")
    known = datasets(context.lake)
    if isinstance(wanted, str):
        row = runs.finished_run(context.lake, wanted, f"train.warm_start names no finished run ({wanted})")
        if reason := _unfit(row, run, known):
            raise InputError(f"train.warm_start cannot start from {wanted}: {reason}")
        return wanted
    spoilt = _spoilt(context.lake)
    earlier = [
        row
        for row in runs.run_rows(context.lake, status="done")
        if row["events_version"] < run.versions["events"]
        and row["run_id"] not in spoilt
        and not _unfit(row, run, known)
    ]
    if not earlier:
        context.terminal.say("train: the lake has no earlier model to start from, so this one starts afresh")
    return max(earlier, key=lambda row: (row["events_version"], row["updated_at"]))["run_id"] if earlier else None


def _full_fit(lake: LakeStore, run: RunInputs) -> str | None:
    """Find a run of the same two-stage model that was fitted in full, to nearly all of these events and to no other."""
    config, known = run.config, datasets(lake)
    now = before = known[run.dataset_id]
    if not (now["events"] > LARGE_LOG if config.train.warm_start is None else config.train.warm_start):
        return None
    spoilt, starts = _spoilt(lake), runs.starts(lake)
    spoilt |= {starts[key] for key in spoilt & starts.keys()}  # a top-up that was refused is not tried again
    done = {row["run_id"] for row in runs.run_rows(lake, status="done")} - spoilt
    while (before := known.get(before.get("extends", ""), {})) and _is_recent(before, now, config.train.live_hours):
        found = ids.run_id(config, before["dataset_id"])
        if found not in done or starts.get(found):
            continue
        if not config.model.takes_over:
            return found
        ours, theirs = (ids.run_id(config.before_reranking(), own["dataset_id"]) for own in (now, before))
        if config.model.parts.reranker == "prices" and not config.model.blend.in_use and starts.get(ours) == theirs:
            return found
    return None


def _is_recent(before: PopularityResult, now: PopularityResult, live_hours: float | None) -> bool:
    """Tell whether little has come since an earlier dataset, and no held-out part has grown into its past."""
    dates = (before["validation_from"], now["validation_from"]), (before["test_from"], now["test_from"])
    if now["split"] == "time" and any((theirs or math.inf) > (ours or math.inf) for theirs, ours in dates):
        return False
    hours = ((now["last_time"] or 0) - (before["last_time"] or 0)) / 3600
    return now["events"] <= (1 + _MORE_EVENTS) * before["events"] and hours <= _STALE * (live_hours or math.inf)


def _spoilt(lake: LakeStore) -> set[str]:
    """Find the runs that were refused, rolled back or trained on withdrawn rows, and those that go on from them."""
    rows, starts = {row["run_id"]: row for row in runs.run_rows(lake)}, runs.starts(lake)
    verdicts: dict[str, str] = {}
    for release in releases(lake):
        for row in (rows[key] for key in (release["run_id"], release["evaluated_run_id"]) if key in rows):
            learner = runs.first_stage_id(row)
            if verdicts.get(learner) not in STANDING:  # a model is sound if any of its releases stood
                verdicts[learner] = release["status"]
    spoilt = {key for key, status in verdicts.items() if status in ("refused", "rolled_back")}
    spoilt |= {key for stream in STREAMS for each in stream.deliveries(lake).values() for key in each.runs}
    while heirs := {key for key, start in starts.items() if start in spoilt and key not in verdicts} - spoilt:
        spoilt |= heirs
    return spoilt


def _unfit(row: runs.RunRow, run: RunInputs, known: dict[str, PopularityResult]) -> str | None:
    theirs, ours = runs.config_of(row), run.config
    for key in _SHAPE:
        if getattr(theirs.model, key) != getattr(ours.model, key):
            return f"its model.{key} is another"
    if theirs.model.takes_over or _layers(theirs.model.dcr) != _layers(ours.model.dcr):
        return "its model has other parts"
    if ours.train.replay is not None and known[row["dataset_id"]]["last_time"] is None:
        return "its dataset does not say when it ends, which train.replay needs"
    if not ours.split.hold_out:
        return None
    before, now = known[row["dataset_id"]], known[run.dataset_id]
    their_cut, our_cut = before["held_out_from"], now["held_out_from"]
    later = theirs.split != ours.split if their_cut is None or our_cut is None else their_cut > our_cut
    if not theirs.split.hold_out or before["split"] != now["split"] or (now["split"] == "time" and later):
        return "it has learned from events that this run holds out"
    return None


def _layers(section: object) -> dict[str, int]:
    return {key: value for key, value in vars(section).items() if key.endswith("_hidden")}
