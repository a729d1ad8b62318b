"""An item's audience: the users who are likeliest to take it, of those who have not had it."""

import numpy as np

from tailwise.recmodels.data.clock import duration, present
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import Query, list_length
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.placements.baskets import by_basket, starts_basket
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.recommender import Recommender

MOST_ITEMS = 1000
"""Each is scored for every user."""
_PAIRS = 1 << 20
_USUAL_ITEMS = 64
"""Against so many of the bestsellers each user's scores are standardised, where they are no log-odds."""
_HALF_LIFE, _AHEAD = 0.25, 0.1
"""As shares of the log's duration: of a visit, and the time within which a user is to come back."""


def audiences(recommender: Recommender, query: Query, items: Ints, k: int) -> Lists:
    """Give for each item the rows of its ``k`` likeliest users. A user who may not get it is none of them."""
    if len(items) > MOST_ITEMS:
        raise ValueError(f"an audience can be found for at most {MOST_ITEMS:,} items at once")
    found, returns = Candidates.union(len(items), []), _returning(query.histories)
    modelled, size = recommender.retriever.modelled(query), max(_PAIRS // (len(items) + _USUAL_ITEMS), 1)
    for audience, closed in recommender.filter.audiences(query):
        own = audience[modelled[audience]]
        for rows in (own[start : start + size] for start in range(0, len(own), size)):
            users = query.take(rows)
            scores = _scores(recommender, users, items) + returns[rows, None]
            had = users.histories if users.disliked is None else users.histories.joined(users.disliked)
            excluded = np.isin(Ragged.tiled(items, len(rows)).pairs, had.pairs).reshape(scores.shape) | closed[items]
            free = np.isfinite(scores) & ~excluded
            more = Candidates.of(len(items), free.nonzero()[1], rows[free.nonzero()[0]], scores[free])
            found = Candidates.union(len(items), [(np.arange(len(items)), each) for each in (found, more)])
            kept = found.choose(list_length(k))
            found = Candidates(found.items.keep(kept), found.scores[kept])
    return Lists(found.items, found.scores.astype(np.float32))


def _scores(recommender: Recommender, users: Query, items: Ints) -> Floats:
    """Give (users, items) scores that can be compared across users."""
    settings = recommender.stored.model.settings
    comparable = settings.ranks_candidates or settings.backbone == "given"
    usual = np.argsort(-recommender.catalogue.counts, kind="stable")[: 0 if comparable else _USUAL_ITEMS]
    scores = recommender.retriever.scores(users, Ragged.tiled(np.append(items, usual), len(users))).reshape(
        len(users), -1
    )
    if comparable:
        return scores
    own, theirs = np.split(scores, [len(items)], axis=1)
    mean, spread = theirs.mean(1, keepdims=True), theirs.std(1, keepdims=True)
    return np.asarray(np.arcsinh((own - mean) / (spread + 0.01 * np.abs(mean) + 1e-3)))


def _returning(histories: Ragged) -> Floats:
    """Give the logarithm of the chance that each user comes back soon, from how often they have lately."""
    if histories.times is None or not len(histories.values) or not (seconds := duration(histories)):
        return np.asarray(np.log(histories.lengths + 1) / 2)
    events = by_basket(histories)
    ages = np.maximum(present(events) - np.asarray(events.times), 0) / seconds
    visits = np.bincount(events.rows, starts_basket(events) * 0.5 ** (ages / _HALF_LIFE), len(events))
    return np.asarray(np.log(1e-9 - np.expm1(-visits * np.log(2) / _HALF_LIFE * _AHEAD)))
