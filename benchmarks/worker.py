"""A worker's memory in training and in ranking, by the size of the log: ``python -m benchmarks.worker EVENTS``.

The catalogue has a million items at every size, so that only the log and the number of users change. The tables are
random histories in the lake's layout, written without Spark.
"""

import multiprocessing
import resource
import sys
import tempfile
from dataclasses import asdict
from itertools import islice

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.ours import popularity_of, random_shard
from benchmarks.workloads import seconds
from tailwise.jobs.config import load_config
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import INPUTS
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.training.trainer import Trainer, seeded_model

_ITEMS, _SHARD_USERS, _LENGTH = 1_000_000, 50_000, 20
_STEPS, _BLOCKS = 430, 4
"""At this batch size, the steps go past the first eight shards."""


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def fill(lake: LakeStore, shards: int) -> None:
    def append(table: str, columns: dict[str, object], *partitions: str) -> None:
        rows = pa.table(columns)
        rows = rows.append_column("dataset_id", pa.repeat("random", len(rows)))
        write_deltalake(lake.path(table), rows, mode="append", partition_by=["dataset_id", *partitions])

    counts = np.zeros(_ITEMS)
    for index in range(shards):
        shard = random_shard(_SHARD_USERS, _ITEMS, _LENGTH, index * _SHARD_USERS)
        counts += np.bincount(shard.items.values, minlength=_ITEMS)
        shard.parts[shard.items.offsets[1:] - 1] = Part.VALIDATION
        lists = {"items": shard.items.values.astype(np.int32), "parts": shard.parts.astype(np.int8)}
        lists["times"] = np.arange(len(shard.parts)).astype("datetime64[us]")
        columns = {name: pa.ListArray.from_arrays(shard.items.offsets, values) for name, values in lists.items()}
        users = {"user_id": shard.users.astype(str), "user_index": shard.users, "shard": np.full(_SHARD_USERS, index)}
        append("sequences", columns | users, "shard")
    items = {"item_index": np.arange(_ITEMS)}
    append("item_popularity", items | dict.fromkeys(("count", "validation_count", "test_count"), counts))
    append("propensities", items | {name: v for name, v in asdict(popularity_of(counts)).items() if name != "count"})


def main(lake: LakeStore, events: int) -> None:
    size = events // (_SHARD_USERS * _LENGTH)
    with multiprocessing.get_context("spawn").Pool(1) as apart:  # so that its memory is not counted
        apart.apply(fill, (lake, size))
    config = load_config("paper-protocol", settings=["model.method=none", "train.batch_size=1024"])
    versions = dict.fromkeys(INPUTS, 0) | {"sequences": size - 1}
    run = RunInputs(lake, config, "benchmark", "random", versions, size, size * _SHARD_USERS)
    shards, protocol = LakeShards(run), run.protocol(Part.VALIDATION)
    model = seeded_model(config.model, run.user_rows, run.popularity(), 0)
    trainer = Trainer(model, shards, protocol, config.train, 0)
    state = sum(3 * parameter.nbytes for parameter in model.parameters())
    took = seconds(lambda: trainer.train(islice(trainer.stream.epoch(1, trainer.device), _STEPS)))
    print(f"{_STEPS} steps: {took:.0f} s, {peak()}, of which weights and moments are {state / 1e9:.2f} GB")

    ranker, blocks = model.ranker(), list(islice(protocol.cases(shards[0]), _BLOCKS))

    def rank() -> None:
        for cases in blocks:
            users = ranker.encode(cases.users, cases.histories)
            ranker.full_ranks(users, cases.targets.keep(cases.warm), cases.hidden, [0.0])
            ranker.top(users, cases.hidden, 10, 0.0)

    print(
        f"Full ranks and top lists of {sum(len(cases.rows) for cases in blocks)} users: {seconds(rank):.1f} s, {peak()}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(LakeStore.at(folder), int(float(sys.argv[1])))
