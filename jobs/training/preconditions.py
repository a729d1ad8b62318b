"""What must hold of a dataset before a model is trained on it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tailwise.jobs.config import Config
from tailwise.jobs.lake.run_data import RunData
from tailwise.jobs.training.census import causes
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.settings.model import ModelSettings

_ADVICE = {
    "time": "move split.{part}_from or split.{part}_share",
    "leave_one_out": "split.kind=leave_one_out needs users with three events or more; check input.user",
    "later": "the later events must be of users who have scores and earlier events",
    "files": "check split.{part}_files",
}


def check_model(model: ModelSettings, longest: int, timed: bool) -> None:
    """Refuse a model that needs sequences or times which the log lacks. ``longest`` is of the training histories."""
    if model.learns and model.sequential and longest < 2:
        raise InputError("no user has two training events, so there is no sequence to learn; try model.backbone=mf")
    by_time = [f"{name}.half_life_days" for name in model.solved if getattr(model.section(name), "half_life_days", 0)]
    by_time += [key for key, used in (("time_gaps", model.time_gaps), ("blend.trend", model.blend.trend)) if used]
    if by_time and not timed:
        raise InputError(f"model.{by_time[0]} needs a log with times")


def check_features(data: RunData) -> None:
    """Refuse an encoder that would have no features to read."""
    model = data.config.model
    for role in ("item", "user"):
        if model.learns and getattr(model, f"{role}_encoder") == "features":
            ids = (data.known_items() if role == "item" else data.user_numbers())[f"{role}_id"]
            if Features.of(data.attributes(role).of(ids)).empty:
                raise InputError(f"model.{role}_encoder=features needs attributes of the log's {role}s; give --{role}s")


def check_traffic(config: Config, shards: Mapping[str, Any]) -> None:
    """Refuse a config that needs random traffic or skipped items which the result of the shards job lacks."""
    model, usable = config.model, shards.get("traffic", {}).get("validation", {}).get("likes")
    needs = "train.evidence=random" if config.train.evidence == "random" else None
    needs = model.name if model.needs_traffic else needs
    if model.needs_traffic and (config.train.refit or not config.split.hold_out):
        raise InputError(f"{needs} learns from reactions that are held out; leave train.refit and split.hold_out unset")
    if needs and not usable and config.split.hold_out:
        raise InputError(f"{needs} needs random traffic with likes; add some with `tailwise ingest --random`")
    if model.learns and model.parts.needs_skipped and not shards.get("skipped"):
        advice = "no label is 0 and no rating is under filter.min_rating" if config.traffic.negatives else ""
        raise InputError(f"{model.name} learns from what users skipped; {advice or 'set traffic.negatives=true'}")


def check_memory(data: RunData, memory: int) -> None:
    """Refuse a model whose items × items weights would not fit in so many bytes."""
    items = len(data.items("item_popularity"))  # the final fit will know them all
    for name in data.config.model.dense:
        if (needed := data.config.model.section(name).bytes_needed(items)) > memory:
            raise InputError(
                f"{name.upper()} needs {needed / 1e9:,.1f} GB for {items:,} items, and a worker has "
                f"{memory / 1e9:,.1f} GB; use model.backbone=als or itemknn, or shrink the catalogue with "
                "filter.min_item_events"
            )


def check_measurable(run: RunData, dataset: Mapping[str, Any]) -> None:
    """Refuse a split in which no user can be evaluated. A part that the settings leave out on purpose may be empty."""
    split = run.config.split
    if not split.hold_out:
        return
    kind, shards = dataset["split"], run.open_shards()
    shares = {"validation": split.validation_share, "test": split.test_share}
    parts = [name for name, share in shares.items() if dataset[name] or (share != 0 and kind != "files")]
    if not parts and not run.traffic:
        raise InputError(
            "split.validation_share and split.test_share are 0, which leaves nothing to measure; to train on all "
            "events unmeasured, set split.hold_out=false"
        )
    for name in parts:
        protocol, census = run.protocol(Part[name.upper()]), Counter[tuple[str, str]]()
        for shard in shards:
            census.update(protocol.census(shard))
            if census["users", "evaluated"]:
                break
        else:
            why = causes({key: count for (of, key), count in census.items() if of == "users"}, "users")
            advice = _ADVICE.get(kind, "check split.kind and split.{part}_share").format(part=name)
            advice += ", or set exclude_seen=false" if census["users", "repeats"] else ""
            advice += ", or raise evaluate.user_share" if run.config.evaluate.user_share < 1 else ""
            raise InputError(
                f"the {kind} split leaves no user to measure on {name}, which has {dataset[name]:,} events "
                f"(users: {why or 'none'}); {advice}; or set split.hold_out=false to train unmeasured"
            )
