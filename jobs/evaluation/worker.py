"""Scoring a stored model, a shard at a time."""

from functools import cached_property

import pyarrow as pa

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.evaluation.measuring import evaluators
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.lake.parts import Written, write_part
from tailwise.recmodels.compute.devices import available, use_threads
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.debiasing.heads.controls import MostPopular
from tailwise.recmodels.evaluation.likes import Judged, LikeTally, judged_by_fold
from tailwise.recmodels.evaluation.sweep import Sweep, SweepTally
from tailwise.recmodels.evaluation.tally import Evaluator, Tally
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.recommender import Recommender


class _Loaded:
    """What a worker process keeps from one shard of a run to the next."""

    def __init__(self, run: RunInputs) -> None:
        self.run, self.shards = run, LakeShards(run)
        self.recommender = Recommender(run.lake.model(run.run_id), available(run.config.train.device), final=False)

    @cached_property
    def evaluators(self) -> dict[str, Evaluator]:
        return evaluators(self.run)

    @cached_property
    def sweep(self) -> Sweep:
        return sweep_of(self.run)

    @cached_property
    def judged(self) -> Judged:
        traffic, recommender = self.sweep.protocol.traffic, self.recommender
        return (
            judged_by_fold(recommender.stored.model, Part.VALIDATION, recommender.ranker)
            if traffic and traffic.chooses
            else ()
        )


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


def evaluate_and_write(run: RunInputs, index: int) -> tuple[dict[str, Tally], list[Written]]:
    tallies, rows = evaluate_shard(run, index)
    return tallies, write_part(run.lake, "user_metrics", run.run_id, pa.concat_tables(rows)) if rows else []


def likes_of_shard(run: RunInputs, index: int) -> dict[str, LikeTally]:
    """Tally the test reactions for the ``model`` and for ``most_popular``."""
    loaded = _loaded(run)
    stored, shard, protocol = loaded.recommender.stored, loaded.shards[index], run.protocol(Part.TEST)
    popular = Ranker(MostPopular(stored.model.settings, 0, stored.model.popularity))
    rankers = {"model": (loaded.recommender.ranker, stored.knob), "most_popular": (popular, 0.0)}
    return {name: LikeTally.of(protocol, shard, *ranker, run.like_effects()) for name, ranker in rankers.items()}


def sweep_of(run: RunInputs) -> Sweep:
    return Sweep(run.protocol(Part.VALIDATION), run.config.compare.accuracy, run.config.model.knobs)


def tally_sweep(run: RunInputs, index: int) -> SweepTally:
    loaded = _loaded(run)
    return loaded.sweep.tally(loaded.shards[index], loaded.recommender.ranker, loaded.judged)


def sweep_shard(run: RunInputs, index: int) -> tuple[Floats, Ints]:
    """Give a shard's sweep in short: its sums, and how often each item is listed."""
    tally = tally_sweep(run, index)
    return tally.sums, tally.exposure
