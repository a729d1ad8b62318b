"""Measuring a release or the bestsellers on a newer dataset's test cases, a shard at a time."""

from dataclasses import replace

import numpy as np

from tailwise.jobs.lake.inputs import IdLists, LakeShards, RunInputs
from tailwise.jobs.serving.worker import served_model
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.bestsellers import Bestsellers
from tailwise.recmodels.evaluation.cases import UserBlock
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.subjects import Listed
from tailwise.recmodels.policy.serving import Serving
from tailwise.recmodels.settings.evaluation import Selection


def measure_release(data: RunInputs, index: int, model_id: str | None) -> Measurement:
    """Measure a model's lists on test, or with no model the bestsellers'. No model hits an item that is newer than it.

    Where random traffic chooses, it judges the knob, and accuracy on the biased log is that of a knob of 0.
    """
    held_out, figure = data.protocol(Part.TEST), Selection(**data.config.gate.accuracy.model_dump())
    shard, user_ids = LakeShards(data).with_ids(index)
    if model_id is None:
        return measure(Listed(Bestsellers(held_out.training_counts).lists), held_out, [shard], figure)
    served = served_model(data, model_id, IdLists(None, None))
    to_dataset = np.full(len(served.stored.item_ids), -1)
    to_dataset[served.to_model[served.to_model >= 0]] = np.flatnonzero(served.to_model >= 0)

    def measured(serving: Serving) -> Measurement:
        def lists(block: UserBlock, k: int) -> Ragged:
            users = served.recommender.user_rows(user_ids.take(block.rows).to_pylist())
            top = serving.lists(users, served.known(block.histories), k, held_out.exclude_seen).items
            return Ragged(to_dataset[top.values], top.offsets)

        return measure(Listed(lists), held_out, [shard], figure)

    found = measured(served.serving)
    if held_out.traffic and held_out.traffic.chooses and served.stored.knob:
        undebiased = measured(Serving(replace(served.stored, knob=0.0), served.recommender.ranker))
        return replace(found, accuracy=undebiased.accuracy)
    return found
