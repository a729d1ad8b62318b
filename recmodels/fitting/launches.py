"""How many of a two-stage model's lists hold a new item, going by how much new items have sold."""

import numpy as np

from tailwise.recmodels.data.clock import present
from tailwise.recmodels.data.query import K
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.returning import return_chances
from tailwise.recmodels.policy.launching import launch_chances

_OF_NEW_SALES, _LEAST, _MOST = 0.4, 0.005, 0.02
"""New items get this part of their share of the last live span's events as slots, within these bounds."""


def keen_length(events: Ragged, span: float, size: int) -> float:
    """Find the length of history from which every list must hold a new item, for those to get their slots."""
    share = K * np.clip(_OF_NEW_SALES * _new_sales(events, span, size), _LEAST, _MOST)
    weights = np.bincount(events.lengths, return_chances(events, span))
    lengths = np.flatnonzero(weights)
    tried = np.geomspace(1, 100 * lengths.max(), 400)
    shares = np.array([np.average(launch_chances(lengths, each), weights=weights[lengths]) for each in tried])
    return float(tried[np.abs(shares - share).argmin()])


def _new_sales(events: Ragged, span: float, size: int) -> float:
    """Give the share of the last span's events whose item had none before it."""
    if events.times is None:
        return 0.0
    late = events.times >= present(events) - span
    return float(np.mean(np.bincount(events.values[~late], minlength=size)[events.values[late]] == 0))
