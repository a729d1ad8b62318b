"""Who will come back while a list is live. A slot in the list of a user who stays away sells nothing."""

import numpy as np

from tailwise.recmodels.data.clock import present
from tailwise.recmodels.data.ragged import Floats, Ragged

_STEPS = 12
_OF_ALL_ACTIVE = 0.25
"""Newcomers get lists too. So the chances add up to at least this share of all who came in the last span."""


def return_chances(events: Ragged, span: float) -> Floats:
    """Give each user's chance of an event in the next ``span`` seconds, as the last span teaches. Without times, 1."""
    known = events.lengths > 0
    if events.times is None:
        return known.astype(float)
    now = present(events)
    before = events.keep(events.times < now - span)
    came, asked = before.lengths < events.lengths, before.lengths > 0
    x, weights = _described(before, now - span, span)[asked], np.zeros(4)
    for _ in range(_STEPS):
        chances = _logistic(x @ weights)
        curvature = (x.T * (chances * (1 - chances))) @ x + np.eye(len(weights))
        step = np.linalg.solve(curvature, x.T @ (came[asked] - chances) - weights)
        weights += step / max(np.abs(step).max() / 2, 1)
    chances = known * _logistic(_described(events, now, span) @ weights)
    return np.asarray(chances * max(1, _OF_ALL_ACTIVE * came.sum() / chances.sum()))


def _described(events: Ragged, now: float, span: float) -> Floats:
    """Give the logarithms of each user's items, of their events for each item and of their idle spans, and a 1."""
    items, last = np.maximum(events.distinct().lengths, 1), np.zeros(len(events))
    np.maximum.at(last, events.rows, np.asarray(events.times) - now + 1e6 * span)
    idle = np.maximum(1e6 - last / span, 0) + 0.02
    return np.column_stack((np.log((items, np.maximum(events.lengths, 1) / items, idle)).T, np.ones(len(events))))


def _logistic(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2) + 1e-9)
