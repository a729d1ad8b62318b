"""Measuring a stored model, a shard at a time."""

from dataclasses import replace

import pyarrow as pa

from tailwise.jobs.engines.worker_cache import cached
from tailwise.jobs.evaluation.measuring import SPLITS, PartResults, Subjects
from tailwise.jobs.lake.inputs import LakeShards, RunInputs
from tailwise.jobs.lake.parts import Written, write_part
from tailwise.jobs.serving.parts import LakePart
from tailwise.recmodels.compute.devices import available, use_threads
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.debiasing.heads.controls import MostPopular
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.evaluation.likes import LikeMeasurement, judged_by_fold, measure_likes
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.shipped import Shipped
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.models.store import load_model
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import Selection


def evaluate_shard(part: LakePart, shaped: bool) -> tuple[dict[str, PartResults], list[Written]]:
    """Give a shard's results by split, and write its rows of ``user_metrics``."""
    run, by_split, rows = part.data, {}, []
    for split, held in SPLITS.items():
        part = part.before(held)
        shard, user_ids = part.shard
        by_split[split] = results = PartResults.of(_subjects(part, shaped), part.held_out, [shard])
        if pieces := results.model.per_user:
            table = pa.concat_tables(pieces).combine_chunks()
            table = table.append_column("user_id", user_ids.take(table["row"]))
            rows.append(table.append_column("split", pa.repeat(split, len(table))))
            pieces.clear()  # so that they do not travel to the driver
    return by_split, write_part(run.lake, "user_metrics", run.run_id, pa.concat_tables(rows)) if rows else []


def likes_of_shard(part: LakePart, shaped: bool) -> tuple[LikeMeasurement, LikeMeasurement]:
    """Measure the model, and then the bestsellers, by a shard's test reactions."""
    part = part.before(Part.TEST)
    subjects, model = _subjects(part, shaped), part.recommender.stored.model
    ranked = Scored(Ranker(MostPopular(model.settings, 0, model.popularity)))
    popular = replace(subjects.bestsellers, scored=ranked) if shaped else ranked
    asked = part.held_out, part.shard[0], part.data.like_effects()
    return measure_likes(subjects.model, *asked), measure_likes(popular, *asked)


def measure_release(part: LakePart, of_bestsellers: bool) -> Measurement:
    """Measure a model's lists on test for the gate, or the bestsellers'. The model may be older than the dataset."""
    part = part.before(Part.TEST)
    shipped, figure = _shipped(part), Selection(**part.data.config.gate.accuracy.model_dump())
    subject = shipped.bestsellers() if of_bestsellers else shipped.model()
    return measure(subject, part.held_out, [part.shard[0]], figure)


def measure_knobs(run: RunInputs, index: int) -> Measurement:
    """Measure a shard on validation at each of the model's knobs, by the figure that a comparison protects."""
    use_threads(1)
    subject, held_out, shards = cached(_at_each_knob, run)
    return measure(subject, held_out, [shards[index]], run.config.compare.accuracy)


def _subjects(part: LakePart, shaped: bool) -> Subjects:
    return Subjects.of(part.recommender, part.held_out, _shipped(part) if shaped else None)


def _shipped(part: LakePart) -> Shipped:
    return Shipped(part, part.shard[0].users, part.loaded.numbers)


def _at_each_knob(run: RunInputs) -> tuple[Scored, HeldOut, LakeShards]:
    """Load the model as validation sees it: judged by random traffic too, if that chooses."""
    model = load_model(run.lake.model(run.run_id)).model.to(available(run.config.train.device))
    ranker, held_out = model.ranker(), run.protocol(Part.VALIDATION)
    judged = judged_by_fold(model, Part.VALIDATION, ranker) if held_out.traffic and held_out.traffic.chooses else ()
    return Scored(ranker, run.config.model.knobs, judged), held_out, LakeShards(run)
