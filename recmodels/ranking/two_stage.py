"""The two-stage model: sources retrieve a few candidates each, and a small ranker gives the chance of each."""

from collections.abc import Collection
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Floats, Ragged
from tailwise.recmodels.ranking.chance import Chance
from tailwise.recmodels.ranking.ranked import Ranked
from tailwise.recmodels.ranking.remembering import remembered
from tailwise.recmodels.retrieval.base import RECENT, CandidateSource, Visit
from tailwise.recmodels.retrieval.neighbours import Follows, Lately, Neighbours
from tailwise.recmodels.retrieval.own_items import OwnItems
from tailwise.recmodels.retrieval.trend import Trend
from tailwise.recmodels.retrieval.vectors import Factors, WithDCR, WithIID
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import Scores, Source
from tailwise.recmodels.sources.history import History

SOURCES: dict[str, type[CandidateSource]] = {
    "trend": Trend,
    "neighbours": Neighbours,
    "follows": Follows,
    "lately": Lately,
    "als": Factors,
    "iid": WithIID,
    "dcr": WithDCR,
}
"""The sources of discoveries. Stored models rely on their order, and on each one's features and sizes."""
BITS = {name: 1 << number for number, name in enumerate(["history", *SOURCES])}
OF_USERS = 3
"""So many features of the user come first. Those of ``SOURCES`` follow, and for a repeat those of ``OwnItems``."""


class TwoStage(Source):
    """Scores a pair by the log-odds that the user takes the item while the list is live, if they come back at all.

    Discoveries and repeats have a ranker each. Any pair can be scored, but lists come from the sources' candidates.
    ``recmodels.fitting`` fits it.
    """

    clock: Tensor
    """In seconds: the present, a live span, the usual gap between a user's events, and the last event that it knows."""
    keen: Tensor
    """The length of history from which every list holds a new item, if the catalogue has any."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(len(popularity.count))
        self._popularity = popularity
        self.register_buffer("clock", torch.tensor([0, 1, 1, 0], dtype=torch.float64))
        self.register_buffer("keen", torch.tensor(torch.inf))
        self.sources, self.rankers = nn.ModuleDict(), nn.ModuleDict()
        self.links = Neighbours(popularity)
        """Gives similar items, and so stays even where neighbours are no source."""
        self.hold(())
        nn.Module.register_load_state_dict_pre_hook(self, _as_stored)

    def hold(self, names: Collection[str]) -> None:
        """Keep or make these sources and the trend, and drop the others. The rankers are new."""
        self.names = [name for name in SOURCES if name in names or name == "trend"]
        own = [name for name in self.names if name != "neighbours"]
        self.sources = nn.ModuleDict(
            {name: self.sources[name] if name in self.sources else SOURCES[name](self._popularity) for name in own}
        )
        jobs = {"discoveries": False} | ({"repeats": True} if "history" in names else {})
        self.rankers = nn.ModuleDict({job: Chance(len(prior_of(self.names, own))) for job, own in jobs.items()})
        self.register_buffer("held", torch.tensor(sum(BITS[name] for name in self.names)))
        self.to(self.costs.device).eval()

    def source(self, name: str) -> CandidateSource:
        return self.links if name == "neighbours" else cast(CandidateSource, self.sources[name])

    @property
    def trend(self) -> Trend:
        return cast(Trend, self.sources["trend"])

    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        return remembered(self, histories, partial(self.ranked, users, histories))

    def ranked(self, users: Tensor, histories: Ragged) -> Ranked:
        sources = {name: self.source(name) for name in self.names}
        return Ranked(self._visit(users, histories), self.size, sources, self.rankers)

    def selling_now(self) -> Tensor:
        return self.trend.selling

    def last_time(self) -> float:
        return float(self.clock[-1]) or np.inf

    def similarities(self, items: Tensor) -> Tensor:
        return self.links.similarities(items)

    def item_vectors(self) -> dict[str, Tensor]:
        return cast(Factors, self.sources["als"]).als.item_vectors() if "als" in self.names else {}

    def _visit(self, users: Tensor, histories: Ragged) -> Visit:
        """A history that comes with no times is taken to end now, with the usual gap between its events."""
        events = recent = History.of(histories, users.device, sparse=True)
        now, span, gap, _ = self.clock.unbind()
        ages, idle = (events.ranks - 1) * (gap / span).float(), events.ranks.new_zeros(events.users)
        if not isinstance(histories, Tensor):
            if histories.lengths.max(initial=0) > RECENT:
                recent = History.of(histories.tail(RECENT), users.device, sparse=True)
            if histories.times is not None and now:
                times = self.clock.new_tensor(histories.times)
                last = times.new_zeros(events.users).scatter_reduce_(0, events.rows, times, "amax", include_self=False)
                ages, idle = ((last[events.rows] - times) / span).float(), ((now - last).clamp(min=0) / span).float()
        weights = recent.weights(self.size) * (recent.ranks <= RECENT)
        return Visit(users, histories, events, ages, idle, recent, weights)


def _as_stored(model: TwoStage, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give a model the sources that the one which is being loaded has kept."""
    names = [name for name in SOURCES if BITS[name] & int(state[f"{prefix}held"])]
    with torch.random.fork_rng([]):
        model.hold([*names, *["history"] * (f"{prefix}rankers.repeats.mean" in state)])


def prior_of(names: Collection[str], repeats: bool) -> Floats:
    """Give the linear weights of a ranker on these sources that has seen no label."""
    priors = [source.prior for name, source in SOURCES.items() if name in names]
    return np.concatenate([np.zeros(OF_USERS), *priors, *[OwnItems.prior] * repeats])


def columns_of(names: Collection[str], among: Collection[str], repeats: bool) -> list[int]:
    """Find the features that a model with these sources has, in those of a model with more."""
    kept = [np.full(len(SOURCES[name].prior), name in names) for name in SOURCES if name in among]
    return np.flatnonzero(np.concatenate([np.ones(OF_USERS), *kept, np.ones(len(OwnItems.prior) * repeats)])).tolist()
