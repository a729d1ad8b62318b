"""Scoring a stored model, a shard at a time."""

from functools import cached_property

import pyarrow as pa

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.evaluation.measuring import evaluators as evaluators
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.devices import use_threads
from tailwise.recmodels.evaluation.sweep import Sweep
from tailwise.recmodels.evaluation.tally import Evaluator, Tally
from tailwise.recmodels.recommender import Recommender


class _Loaded:
    """What a worker process keeps from one shard of a run to the next."""

    def __init__(self, run: RunInputs) -> None:
        self.run, self.shards = run, LakeShards(run)
        self.recommender = Recommender(run.lake.model(run.run_id), run.config.train.device, final=False)

    @cached_property
    def evaluators(self) -> dict[str, Evaluator]:
        return evaluators(self.run)

    @cached_property
    def sweep(self) -> Sweep:
        return sweep_of(self.run)


def _loaded(run: RunInputs) -> _Loaded:
    use_threads(1)
    return cached(_Loaded, run)


def evaluate_shard(run: RunInputs, index: int) -> tuple[dict[str, Tally], list[pa.Table]]:
    """Give a tally per split, and rows of ``user_metrics``."""
    loaded = _loaded(run)
    shard, user_ids = loaded.shards.with_ids(index)
    tallies, rows = {}, []
    for split, evaluator in loaded.evaluators.items():
        tallies[split], pieces = evaluator.shard(shard, loaded.recommender.ranker, loaded.recommender.stored.knob)
        if pieces:
            table = pa.concat_tables(pieces).combine_chunks()
            table = table.append_column("user_id", user_ids.take(table["row"]))
            rows.append(table.append_column("split", pa.repeat(split, len(table))))
    return tallies, rows


def sweep_of(run: RunInputs) -> Sweep:
    return Sweep(run.protocol(Part.VALIDATION), run.config.compare.accuracy, run.config.model.knobs)


def sweep_shard(run: RunInputs, index: int) -> tuple[Floats, Ints]:
    loaded = _loaded(run)
    return loaded.sweep.shard(loaded.shards[index], loaded.recommender.ranker)
