"""The fit of a two-stage model, and of its successors that have learned from later parts of the same dataset."""

import numpy as np
import torch

from tailwise.recmodels.compute.devices import release_memory
from tailwise.recmodels.data.dataset import Popularity, Shards
from tailwise.recmodels.data.query import DISCOVERIES, JOBS
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.fitting.account import Account, Contribution
from tailwise.recmodels.fitting.choosing import Rankers
from tailwise.recmodels.fitting.cuts import USERS, Cut, Questions, cuts_of, units_of
from tailwise.recmodels.fitting.examples import Examples, examples_of
from tailwise.recmodels.fitting.launches import keen_length
from tailwise.recmodels.fitting.like_rates import dislikes_among
from tailwise.recmodels.fitting.log import Users, first_shards, past_of
from tailwise.recmodels.fitting.rankers import calibrated
from tailwise.recmodels.fitting.sequential import FEWEST_EVENTS, SequentialTraining
from tailwise.recmodels.ranking.two_stage import OF_USERS, SOURCES, TwoStage, prior_of
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.trend import SCALES, reaches
from tailwise.recmodels.retrieval.vectors import Sequential
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.settings.two_stage import TwoStageSettings

_Labels = dict[str, Examples]
"""Each job's examples from one cut."""
_FEWEST_REPEATS = 0.01
"""Below this share of the labels, repeats get no ranker."""
_MANY_CUTS = 6
_SEQUENTIAL = ("dcr", "iid")


class TwoStageFit:
    """Fits a model to the training events, and then others to ever more of the dataset.

    The first fit chooses the sources and the kinds of ranker. A later one keeps those, goes on training the sequential
    sources, and has the labels that the models before it were asked for.
    """

    def __init__(self, settings: TwoStageSettings, train: TrainSettings, seed: int) -> None:
        self._settings, self._train, self._seed = settings, train, seed
        self._seconds = train.live_hours and 3600 * train.live_hours
        self._rng, self._labels = np.random.default_rng(seed), list[_Labels]()
        self._names: list[str] = []
        self._by_scale = np.zeros(SCALES)
        self._sequential: dict[str, SequentialTraining] = {}
        self.account: Account | None = None

    def fit(self, model: TwoStage, popularity: Popularity, shards: Shards, items: Ints, later: HeldOut) -> None:
        """Fit a model to the shards' training events. ``items`` are its own in the dataset's numbers.

        The ``later`` part judges the first fit, and gives labels to the next.
        """
        first, cuts = first_shards(shards), []
        sample, sampled = Users.of(first), len(first) < len(shards)
        whole, known = sample.events, sample.known
        if self.account is None:
            cuts = cuts_of(whole, known, self._seconds, sampled)
            self._start(whole.keep(known), popularity, later, len(cuts))

        def labels_after(cut: Cut, after: Bools, most: int) -> _Labels | None:
            """Fit the sources to all events before a cut, and set their candidates against some later ones."""
            past = past_of(shards, len(first), sample, cut, model.size, self._seconds)
            self._fit_sources(model, past, popularity, items)
            questions = Questions.of(whole, cut.marks(whole, known)[0], after, model.size, len(self._labels), most)
            questions = questions.answered(
                dislikes_among(sample.dislikes, whole.keep(after), model.size), sample.skipped
            )
            return examples_of(model, questions, past.counts, self._rng) if len(questions.weights) else None

        last, most = None, 2 * USERS if sampled and len(cuts) == 1 else USERS // (1 + len(cuts) // _MANY_CUTS)
        for last in filter(None, (labels_after(cut, cut.marks(whole, known)[1], most) for cut in cuts)):
            self._labels.append(self._noted(last))
        following = labels_after(Cut(), np.concatenate([later.inside(shard) for shard in first]), USERS)
        rankers, tried = Rankers(model.costs.device, self._seed), self._names
        if self.account is None:
            self.account = self._choose(rankers, following or last, self._labels[: None if following else -1])
            self._labels = [self._narrowed(labels, tried) for labels in self._labels]
        model.hold([*self._names, *["history"] * (len(self.account["rankers"]) > 1)])
        model.trend.sell_by(int(self._by_scale.argmax()) if self._by_scale.any() else None)
        model.keen.fill_(keen_length(whole.keep(known), float(model.clock[1]), model.size))
        for job, kind in self.account["rankers"].items():
            examples = self._pooled(self._labels, job)
            ranker = rankers.trained(examples, self._names, job, kind == "network")
            model.rankers[job] = calibrated(ranker, examples).eval()
        self._labels += [self._narrowed(self._noted(following), tried)] if following else []

    def top_up(self, model: TwoStage, earlier: TwoStage, items: Ints, shards: Shards) -> None:
        """Count a model's trends, and give it all else of a slightly earlier fit, in whose numbers ``items`` are."""
        first = first_shards(shards)
        past = past_of(shards, len(first), Users.of(first), Cut(), model.size, self._seconds)
        torch.manual_seed(self._seed)
        model.hold([*earlier.names, *["history"] * ("repeats" in earlier.rankers)])
        model.rankers.load_state_dict(earlier.rankers.state_dict())
        model.clock.copy_(torch.tensor([past.now, *earlier.clock[1:3], past.last], dtype=torch.float64))
        model.keen.copy_(earlier.keen)
        for name in dict.fromkeys((*earlier.names, "neighbours")):
            model.source(name).take_over(earlier.source(name), items, past)

    def _start(self, events: Ragged, popularity: Popularity, held_out: HeldOut, cuts: int) -> None:
        """Decide which sources are tried, and the units of time."""
        enough = np.count_nonzero(events.places) >= FEWEST_EVENTS
        wanted = {"trend", *self._settings.sources} - (set() if enough else set(_SEQUENTIAL))
        wanted -= {"lately"} if reaches(popularity.count) else set()
        self._names, self._units = [name for name in SOURCES if name in wanted], units_of(events, self._seconds)
        for name in wanted.intersection(_SEQUENTIAL):
            self._sequential[name] = SequentialTraining(self._settings, self._train, self._seed, held_out, cuts)

    def _fit_sources(self, model: TwoStage, past: Past, popularity: Popularity, items: Ints) -> None:
        torch.manual_seed(self._seed)
        model.hold(self._names)
        model.clock.copy_(torch.tensor([past.now, *self._units, past.last], dtype=torch.float64))
        for name in dict.fromkeys((*self._names, "neighbours")):  # which give similar items in any case
            if isinstance(source := model.source(name), Sequential):
                self._sequential[name].fit(source, past, popularity, items)
            source.fit(past)
            release_memory(past.size)

    def _choose(self, rankers: Rankers, judged: _Labels | None, earlier: list[_Labels]) -> Account:
        """Choose the kinds of ranker and the sources: by rankers of the ``earlier`` labels, on the ``judged`` ones."""
        new, again = (sum(int(labels[job].wanted.sum()) for labels in self._labels) for job in JOBS)
        tried = self._settings.sources
        jobs = JOBS if "history" in tried and again >= _FEWEST_REPEATS * max(new + again, 1) else JOBS[:1]
        judges = {job: self._pooled([judged] if judged else [], job) for job in jobs}
        deep = {job: rankers.network_wins(self._pooled(earlier, job), judges[job], self._names, job) for job in jobs}
        optional, examples = [name for name in self._names[::-1] if name != "trend"], self._pooled(earlier, DISCOVERIES)
        found = rankers.contributions(examples, judges[DISCOVERIES], self._names, optional, deep[DISCOVERIES])
        for name in (name for name in _SEQUENTIAL if name in tried and name not in self._names):
            found.append(Contribution(source=name, kept=False, gain=None, note="too few events in sequence"))
        self._names = [name for name in self._names if all(each["kept"] for each in found if each["source"] == name)]
        return Account(
            cuts=len(self._labels),
            users=len(judges[DISCOVERIES].weights),
            labels={job: sum(int(labels[job].hits.sum()) for labels in self._labels) for job in jobs},
            rankers={job: "network" if deep[job] else "linear" for job in jobs},
            sources=found,
        )

    def _pooled(self, cuts: list[_Labels], job: str) -> Examples:
        width = len(prior_of(self._names, job != DISCOVERIES))
        return Examples.concat([Examples.none(width), *(labels[job] for labels in cuts)])

    def _noted(self, labels: _Labels) -> _Labels:
        """Note how well each time scale of the trend does alone, and thin the labels out for training."""
        own = labels[DISCOVERIES]
        for scale in range(SCALES):
            self._by_scale[scale] += own.ndcg(own.features[:, OF_USERS + scale].double().numpy(), 10).value
        return {job: examples.thinned(self._rng) for job, examples in labels.items()}

    def _narrowed(self, labels: _Labels, among: list[str]) -> _Labels:
        return {job: examples.of_sources(self._names, among, job) for job, examples in labels.items()}
