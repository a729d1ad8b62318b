"""Times Tailwise's trainer and ranker on the workloads, with neither Spark nor Ray."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import BPR, LOGS, SASREC, TOP
from tailwise.recmodels.data.dataset import Part, Popularity, Shard
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.settings.evaluation import EvaluateSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.trainer import Trainer, seeded_model

Work = Callable[[], object]


def random_shard(users: int, items: int, mean_length: int, first_user: int = 0) -> Shard:
    """Histories of geometric length, in which an item's chance falls with its number."""
    rng = np.random.default_rng(first_user)
    offsets = offsets_of(1 + rng.geometric(1 / (mean_length - 1), users))
    values = (items * rng.random(offsets[-1]) ** 3).astype(np.int64)
    return Shard(first_user + np.arange(users), Ragged(values, offsets), np.zeros_like(values))


def popularity_of(counts: Floats) -> Popularity:
    share = np.maximum(counts, 1) / counts.max()
    return Popularity(counts, share**0.5, np.maximum((1 - share) ** 0.5, 0.1), *[1 / share] * 3)


def model_and_protocol(shards: list[Shard], items: int, model: ModelSettings) -> tuple[RankingModel, HeldOut]:
    counts = sum((np.bincount(shard.train.values, minlength=items) for shard in shards), np.zeros(items))
    net = seeded_model(model, sum(len(shard.users) for shard in shards), popularity_of(counts), 0)
    return net, HeldOut(Part.VALIDATION, EvaluateSettings(), True, counts, counts)


def trainer_of(shards: list[Shard], items: int, model: ModelSettings, train: TrainSettings) -> Trainer:
    net, protocol = model_and_protocol(shards, items, model)
    return Trainer(net.to(train.device), shards, protocol, train, 0)


def whole_log(data: Path, name: str) -> Shard:
    """Every event trains, as with the peers."""
    users, items = LOGS[name].read(data)
    return Shard(np.arange(users[-1] + 1), Ragged(items, offsets_of(np.bincount(users))), np.zeros_like(items))


def sasrec(shard: Shard, name: str, method: str, **train: Any) -> Trainer:
    log = LOGS[name]
    model = ModelSettings(
        windows="last",  # as RecTools trains
        method=method,
        width=SASREC["width"],
        blocks=SASREC["blocks"],
        max_len=log.max_len,
        dropout=log.dropout,
    )
    return trainer_of([shard], shard.items.values.max() + 1, model, TrainSettings(batch_size=SASREC["batch"], **train))


def epochs(trainer: Trainer) -> Work:
    """Each call trains one more epoch, its batches made anew."""
    numbers = count(1)
    return lambda: trainer.train(trainer.stream.epoch(next(numbers), trainer.device))


def top_lists(trainer: Trainer, shard: Shard, knob: float) -> Work:
    def work() -> None:
        ranker = trainer.model.ranker()
        for rows in user_blocks(shard.users, shard.items):
            seen = shard.items.take(rows)
            ranker.top(ranker.encode(rows, seen), seen, TOP, knob)

    return work


def workloads(data: Path) -> Iterator[tuple[str, Work]]:
    """A top list is made by the model that the epochs before it trained."""
    shards = {name: whole_log(data, name) for name in LOGS}
    for name, shard in shards.items():
        for label, method, knob in (("sasrec", "none", 0.0), ("dcr", "dcr", 10.0)):
            trainer = sasrec(shard, name, method)
            yield f"tailwise/{label}/{name}", epochs(trainer)
            if name == "games":
                yield f"tailwise/{label}-top/games", top_lists(trainer, shard, knob)
    model = ModelSettings(backbone="mf", method="none", loss="bpr", width=BPR["width"])
    shard = shards["ml-1m"]
    trainer = trainer_of([shard], shard.items.values.max() + 1, model, TrainSettings(batch_size=BPR["batch"]))
    yield "tailwise/bpr/ml-1m", epochs(trainer)
