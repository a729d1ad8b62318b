"""Measuring a stored model, a shard at a time."""

from functools import cached_property

import pyarrow as pa

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.evaluation.measuring import SPLITS, PartResults
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.lake.parts import Written, write_part
from tailwise.recmodels.compute.devices import available, use_threads
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.debiasing.heads.controls import MostPopular
from tailwise.recmodels.evaluation.likes import LikeMeasurement, judged_by_fold, measure_likes
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.recommender import Recommender


class _Loaded:
    """What a worker process keeps from one shard of a run to the next."""

    def __init__(self, run: RunInputs) -> None:
        self.shards, self.held_out = LakeShards(run), {split: run.protocol(part) for split, part in SPLITS.items()}
        self.recommender = Recommender(run.lake.model(run.run_id), available(run.config.train.device), final=False)
        self.subject = Scored(self.recommender.ranker, [self.recommender.stored.knob])
        self._knobs = run.config.model.knobs

    @cached_property
    def at_each_knob(self) -> Scored:
        """The model as validation sees it: judged by random traffic too, if that chooses."""
        traffic, ranker = self.held_out["validation"].traffic, self.recommender.ranker
        if traffic and traffic.chooses:
            return Scored(ranker, self._knobs, judged_by_fold(self.recommender.stored.model, Part.VALIDATION, ranker))
        return Scored(ranker, self._knobs)


def _loaded(run: RunInputs) -> _Loaded:
    use_threads(1)
    return cached(_Loaded, run)


def evaluate_shard(run: RunInputs, index: int) -> tuple[dict[str, PartResults], list[Written]]:
    """Give a shard's results by split, and write its rows of ``user_metrics``."""
    loaded = _loaded(run)
    shard, user_ids = loaded.shards.with_ids(index)
    by_split = {split: PartResults.of(loaded.subject, own, [shard]) for split, own in loaded.held_out.items()}
    rows = []
    for split, results in by_split.items():
        if pieces := results.model.per_user:
            table = pa.concat_tables(pieces).combine_chunks()
            table = table.append_column("user_id", user_ids.take(table["row"]))
            rows.append(table.append_column("split", pa.repeat(split, len(table))))
            pieces.clear()  # so that they do not travel to the driver
    return by_split, write_part(run.lake, "user_metrics", run.run_id, pa.concat_tables(rows)) if rows else []


def likes_of_shard(run: RunInputs, index: int) -> tuple[LikeMeasurement, LikeMeasurement]:
    """Measure the model, and then the bestsellers, by a shard's test reactions."""
    loaded = _loaded(run)
    model, asked = loaded.recommender.stored.model, (loaded.held_out["test"], loaded.shards[index], run.like_effects())
    popular = Scored(Ranker(MostPopular(model.settings, 0, model.popularity)))
    return measure_likes(loaded.subject, *asked), measure_likes(popular, *asked)


def measure_knobs(run: RunInputs, index: int) -> Measurement:
    """Measure a shard on validation at each of the model's knobs, by the figure that a comparison protects."""
    loaded = _loaded(run)
    shards = [loaded.shards[index]]
    return measure(loaded.at_each_knob, loaded.held_out["validation"], shards, run.config.compare.accuracy)
