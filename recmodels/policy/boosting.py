"""The step that applies a request's boosts."""

from tailwise.recmodels.data.query import Query
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.step import PolicyStep


class Boosting(PolicyStep):
    """Adds each item's boost to its score. The retriever has drawn the best items of every level of boost."""

    def apply(self, candidates: Candidates, query: Query) -> Candidates:
        if query.boosts is None:
            return candidates
        items = candidates.items
        return Candidates.of(len(query), items.rows, items.values, candidates.scores + query.boosts[items.values])
