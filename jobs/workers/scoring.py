"""The Ray tasks that score a stored model, a shard each."""

from functools import cached_property

import pyarrow as pa

from tailwise.jobs.workers.inputs import LakeShards, Lists, RunInputs
from tailwise.jobs.workers.serving import lists_of_shard
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.evaluation.sweep import Sweep
from tailwise.recmodels.evaluation.tally import Evaluator, Tally
from tailwise.recmodels.recommender import Recommender


def evaluators(run: RunInputs) -> dict[str, Evaluator]:
    counts = run.known_items()["count"].to_numpy().astype(float)
    return {part.name.lower(): Evaluator(run.protocol(part), counts) for part in (Part.VALIDATION, Part.TEST)}


class _Loaded:
    """What a worker process keeps from one shard of a run to the next."""

    latest: "_Loaded | None" = None

    def __init__(self, run: RunInputs) -> None:
        self.run, self.shards = run, LakeShards(run)
        self.recommender = Recommender(run.lake.model(run.run_id), run.config.train.device, final=False)

    @classmethod
    def of(cls, run: RunInputs) -> "_Loaded":
        use_threads(1)
        if cls.latest is None or cls.latest.run != run:
            cls.latest = cls(run)
        return cls.latest

    @cached_property
    def evaluators(self) -> dict[str, Evaluator]:
        return evaluators(self.run)

    @cached_property
    def sweep(self) -> Sweep:
        return sweep_of(self.run)


def evaluate_shard(run: RunInputs, index: int) -> tuple[dict[str, Tally], list[pa.Table]]:
    """A tally per split, and rows of ``user_metrics``."""
    loaded = _Loaded.of(run)
    shard, user_ids = loaded.shards.with_ids(index)
    tallies, rows = {}, []
    for split, evaluator in loaded.evaluators.items():
        tallies[split], pieces = evaluator.shard(shard, loaded.recommender.ranker, loaded.recommender.stored.knob)
        if pieces:
            table = pa.concat_tables(pieces).combine_chunks()
            table = table.append_column("user_id", user_ids.take(table["row"]))
            rows.append(table.append_column("split", pa.repeat(split, len(table))))
    return tallies, rows


def recommend_shard(run: RunInputs, index: int) -> list[pa.Table]:
    """Rows of ``recommendations`` for the run's own users, from all items."""
    return [lists_of_shard(run, index, run.run_id, Lists(None, None))]


def sweep_of(run: RunInputs) -> Sweep:
    return Sweep(run.protocol(Part.VALIDATION), run.config.compare.accuracy, run.config.model.knobs)


def sweep_shard(run: RunInputs, index: int) -> tuple[Floats, Ints]:
    loaded = _Loaded.of(run)
    return loaded.sweep.shard(loaded.shards[index], loaded.recommender.ranker)
