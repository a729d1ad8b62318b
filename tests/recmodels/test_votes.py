"""The compiled votes against their twin in torch, and lists from remembered scores against fresh ones."""

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.ranking import remembering
from tailwise.recmodels.ranking.ranked import Ranked
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.retrieval.votes import CompiledVotes, PlainVotes
from tailwise.recmodels.sources.base import Excluded
from tests.jobs import arrivals
from tests.recmodels.test_two_stage import fitted


@pytest.mark.parametrize(("size", "n"), [(5, 3), (300, 7), (300, 1000), (40_000, 7)])
def test_compiled_votes_are_those_of_torch(size, n):
    torch.manual_seed(0)
    users, events = 9, 200
    rows, items = torch.randint(1, users - 1, (events,)).sort().values, torch.randint(size, (events,))
    says = torch.rand(events, 2) * (torch.rand(events, 2) < 0.7)
    links = torch.randint(size, (size, 12), dtype=torch.int32), torch.rand(size, 12) * (torch.rand(size, 12) < 0.8)
    ours, theirs = (kind(users, rows, items, says, *links, n) for kind in (CompiledVotes, PlainVotes))
    named = theirs.nominees(Excluded(Ragged.from_lists([[]] * users)), 1)
    hidden = named.keep(named.places % 3 == 0)
    for excluded in (Excluded(hidden.tail(0)), Excluded(hidden), Excluded(hidden, torch.rand(size) < 0.4)):
        found, wanted = (np.sort(each.nominees(excluded, 1).pairs).tolist() for each in (ours, theirs))
        assert found == wanted
        assert wanted or size == 5
    order = torch.randperm(len(named.values) + 500)
    asked = [
        torch.cat((torch.tensor(own), torch.randint(most, (500,))))[order]
        for own, most in ((named.rows, users), (named.values, size + 2))
    ]
    torch.testing.assert_close(ours.features(*asked), theirs.features(*asked))


def test_ties_at_the_end_of_a_vote_do_not_name_too_many():
    one, others = torch.zeros(1, dtype=torch.int64), torch.arange(8, dtype=torch.int32).repeat(8, 1)
    votes = CompiledVotes(1, one, one, torch.ones(1, 2), others, 1.0 + (others == 5), 3)
    assert votes.nominees(Excluded(Ragged.from_lists([[0]])), 1).values.tolist() == [5, 1, 2] * 2


def test_a_second_list_is_made_from_the_first_ones_scores(monkeypatch):
    ranker, made, init = Ranker(fitted(arrivals.events())[0]), [], Ranked.__init__
    monkeypatch.setattr(Ranked, "__init__", lambda *arguments: made.append(1) or init(*arguments))
    histories, others = Ragged.from_lists([[1, 5, 9], [2, 2], [40]]), Ragged.from_lists([[1, 5, 9], [2, 2], [41]])

    def lists():
        made.clear()
        mixed = ranker.top(ranker.encode(np.full(3, -1), histories), histories.tail(0), 10, 0.0)
        asked = (histories, histories), (histories, histories.joined(mixed.items)), (others, others)
        found = [mixed, *(ranker.top(ranker.encode(np.full(3, -1), own), hidden, 10, 0.0) for own, hidden in asked)]
        return [own.items.values.tolist() for own in found], np.concatenate([own.scores for own in found]), len(made)

    fresh = lists()
    with remembering.remembering():
        first, again = lists(), lists()
    monkeypatch.setattr(remembering, "_MOST_PAIRS", 0)
    with remembering.remembering():
        full = lists()
    assert [own[2] for own in (fresh, first, again, full)] == [4, 3, 0, 4]
    for own in (first, again):
        assert own[0] == fresh[0]
        np.testing.assert_allclose(own[1], fresh[1], rtol=1e-5)
