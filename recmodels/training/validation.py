"""The validation figure, for every value of the head's knob from one pass of scores."""

from collections.abc import Iterable

import numpy as np

from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ragged
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.cases import Protocol
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.heads.base import Head
from tailwise.recmodels.settings import Selection


def validation_sums(head: Head, shards: Iterable[Shard], protocol: Protocol, select: Selection) -> Floats:
    """The weighted sum of the metric per knob, then the sum of weights. Workers add these before dividing."""
    ranker = Ranker(head)
    sums = np.zeros(len(head.knobs) + 1)
    for shard in shards:
        for cases in protocol.cases(shard):
            targets = cases.targets
            weights = protocol.weights(targets.values, select.weighting)
            users = ranker.encode(cases.users, cases.histories)
            for index, ranks in enumerate(cases.ranks(ranker, users, select.candidates, head.knobs)):
                accuracy = Accuracy.of(Ragged(ranks, targets.offsets), weights)
                sums[index] += accuracy.user_weights @ accuracy.at(select.metric, select.k)
            sums[-1] += accuracy.user_weights.sum()
    return sums
