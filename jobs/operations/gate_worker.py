"""Measuring a release or the bestsellers on a newer dataset's test cases, a shard at a time."""

from dataclasses import replace

import numpy as np

from tailwise.jobs.lake.inputs import IdLists, LakeShards, RunInputs
from tailwise.jobs.serving.worker import served_model
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.evaluation.bestsellers import Bestsellers
from tailwise.recmodels.evaluation.list_tally import ListTally
from tailwise.recmodels.policy.serving import Serving
from tailwise.recmodels.settings.evaluation import Selection


def tally_shard(data: RunInputs, index: int, model_id: str | None) -> ListTally:
    """Tally a model's lists on test, or with no model the bestsellers'. No model hits an item that is newer than it.

    Where random traffic chooses, it judges the knob, and accuracy on the biased log is that of a knob of 0.
    """
    protocol, figure = data.protocol(Part.TEST), Selection(**data.config.gate.accuracy.model_dump())
    (shard, user_ids), tally = LakeShards(data).with_ids(index), ListTally.empty(protocol)
    if model_id is None:
        bestsellers = Bestsellers(data.known_items()["count"].to_numpy())
        for cases in protocol.cases(shard):
            tally.count(protocol, figure, shard, cases, bestsellers.lists(cases.hidden, figure.k))
        return tally
    served = served_model(data, model_id, IdLists(None, None))
    undebiased = None
    if protocol.traffic and protocol.traffic.chooses and served.stored.knob:
        undebiased = Serving(replace(served.stored, knob=0.0), served.recommender.ranker)
    to_dataset = np.full(len(served.stored.item_ids), -1)
    to_dataset[served.to_model[served.to_model >= 0]] = np.flatnonzero(served.to_model >= 0)
    for cases in protocol.cases(shard):
        users = served.recommender.user_rows(user_ids.take(cases.rows).to_pylist())
        top = served.serving.lists(users, served.known(cases.histories), figure.k, protocol.exclude_seen).items
        ranks = None
        if undebiased:
            plain = undebiased.lists(users, served.known(cases.histories), figure.k, protocol.exclude_seen).items
            ranks = cases.ranks_in(Ragged(to_dataset[plain.values], plain.offsets))
        tally.count(protocol, figure, shard, cases, Ragged(to_dataset[top.values], top.offsets), ranks)
    return tally


def gate_shard(data: RunInputs, index: int, model_id: str) -> tuple[Floats, Ints]:
    """Give a shard's tally in short: the accuracy's weighted sum and its weight, and how often each item is listed."""
    tally = tally_shard(data, index, model_id)
    return np.array([tally.hits.sum(), tally.weights.sum()]), tally.exposure
