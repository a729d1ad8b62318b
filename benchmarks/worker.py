"""A worker's memory on a lake's default dataset, in training and in ranking: ``python -m benchmarks.worker LAKE``."""

import resource
import sys
from itertools import islice

from benchmarks.workloads import seconds
from tailwise.jobs import runs
from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import Lake
from tailwise.jobs.tables import INPUTS
from tailwise.jobs.terminal import Terminal
from tailwise.jobs.workers.inputs import LakeShards
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.training.trainer import Trainer, seeded_model

_STEPS, _BLOCKS = 430, 4
"""At this batch size, the steps go past the first eight shards."""


def peak() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def main(lake: Lake) -> None:
    config = load_config(settings=["model.method=none", "train.batch_size=1024"])
    context = Context(config, lake, Engines(config), Terminal())
    run = runs.pinned(context, "benchmark", context.dataset_id(), dict.fromkeys(INPUTS, 0))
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
            cases.ranks(ranker, users, "full", [0.0], None)
            ranker.top(users, cases.hidden, 10, 0.0)

    print(
        f"Full ranks and top lists of {sum(len(cases.rows) for cases in blocks)} users: {seconds(rank):.1f} s, {peak()}"
    )


if __name__ == "__main__":
    main(Lake.at(sys.argv[1]))
