"""A model from a run's data, wherever that lies: trained in epochs, solved, or put on top of a finished model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from tailwise.jobs.config import Config
from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.dataset import Part, Shards
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of
from tailwise.recmodels.fitting.account import Account
from tailwise.recmodels.fitting.like_rates import LikeRates
from tailwise.recmodels.fitting.log import first_shards
from tailwise.recmodels.fitting.prices import fit_prices
from tailwise.recmodels.fitting.spreading import judges_of, spread
from tailwise.recmodels.fitting.two_stage import TwoStageFit
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.rerankers.prices import ItemPrices
from tailwise.recmodels.ranking.two_stage import TwoStage
from tailwise.recmodels.sources.given import Given
from tailwise.recmodels.training.progress import Epoch, best_epoch, learning_rate
from tailwise.recmodels.training.sharding import model_with_own_users
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation


@dataclass(frozen=True)
class Fitted:
    """A finished model, with its learning curve."""

    stored: Stored
    curve: list[Epoch]
    account: Account | None = None
    """Of a two-stage model."""


def fits_of(data: RunData) -> list[RunData]:
    """List the fits that are made together, in their order.

    The one that test measures goes with the evaluated one. So does a two-stage model's final fit, which goes on from
    those.
    """
    if data.final:
        return [data]
    config, test = data.config, data.before(Part.TEST)
    goes_on = config.model.ranks_candidates and not config.model.takes_over and config.train.refit is not False
    return [data, *[test] * test.fresh, *[data.at(final=True)] * (goes_on and config.split.hold_out)]


class Learning:
    """Makes the ``fits_of`` one run, each of which is left with the weights of its best epoch.

    A later fit repeats the number and the rates of the ``evaluated`` curve's epochs up to the chosen one, and takes
    that one's knob.
    """

    def __init__(self, config: Config, evaluated: Sequence[Epoch] = ()) -> None:
        self._evaluated = list(evaluated)
        self._two_stage = TwoStageFit(config.model.two_stage, config.train, config.seed)

    def fit(
        self,
        data: RunData,
        model: RankingModel,
        shards: Shards,
        run_epochs: Callable[[Trainer], None],
        first_stage: Fitted | None = None,
        earlier: Fitted | None = None,
    ) -> Fitted:
        """Fit a new model. ``run_epochs`` takes a trainer to its end. A two-stage model tops up an ``earlier`` one."""
        config, account = data.config, None
        chosen = self._evaluated[: best_epoch(self._evaluated).epoch] if self._evaluated else []
        scored, further = (first_stage.stored.users, first_stage.stored.further_ids) if first_stage else (None, None)
        if isinstance(model.head, Given) and not first_stage:
            scored, further = hold_scores(data, model.head)
        if config.model.learns:
            settings = replace(config.train, epochs=len(chosen)) if chosen else config.train
            trainer = Trainer(model, shards, data.protocol(Part.VALIDATION), settings, config.seed, data.recent_from())
            trainer.rates = [learning_rate(chosen[:before], settings) for before in range(len(chosen))]
            run_epochs(trainer)
            model.load_state_dict(trainer.best_weights)
            curve = trainer.curve
        elif earlier:
            epoch, account = self._top_up(data, model, shards, first_stage, earlier)
            curve = [epoch]
        else:
            epoch, account = self.solve(data, model, shards, first_stage)
            curve = [epoch]
        curve = [replace(epoch, knob=chosen[-1].knob) for epoch in curve] if chosen else curve
        self._evaluated = self._evaluated or curve
        item_ids = data.known_items()["item_id"].combine_chunks()
        return Fitted(Stored(model.eval(), best_epoch(curve).knob, item_ids, further, scored), curve, account)

    def solve(
        self, data: RunData, model: RankingModel, shards: Shards, first_stage: Fitted | None = None
    ) -> tuple[Epoch, Account | None]:
        """Fit and validate a model that has no epochs of its own, or a stage on a finished model."""
        settings, started, held_out = data.config.train, time.perf_counter(), data.protocol(Part.VALIDATION)
        if first_stage is not None:
            model.take_over(first_stage.stored.model, first_stage.stored.knob)
        elif isinstance(model.head, TwoStage):
            later, items = data.protocol(Part.TEST) if data.fresh else held_out, data.order()[: model.head.size]
            self._two_stage.fit(model.head, model.popularity, shards, items, later)
        model.observe(shards)
        account = first_stage.account if first_stage else self._two_stage.account
        rated = data.config.filter.min_rating is not None
        likes = LikeRates.of(shards, held_out.known_items, rated) if account else None
        if isinstance(model.costs, ItemPrices):
            fit_prices(model, shards, held_out.exclude_seen, likes)
        by_likes = held_out.traffic is not None and held_out.traffic.chooses
        if (
            account
            and len(model.settings.knobs) > 1
            and not by_likes
            and model.ranker().source.selling_now() is not None
        ):
            sample = first_shards(shards)
            epoch, spreading = spread(model, sample, len(sample) / len(shards), held_out, likes, settings, started)
            return epoch, {**account, "spreading": spreading} if spreading else account
        if account and not first_stage:  # whose figure chooses nothing, but for `tune`
            held_out = judges_of(held_out, shards, settings)[0]
        validation = Validation(held_out, settings.select, settings.guard)
        return validation.epoch(model, shards, 1, None, started), account

    def _top_up(
        self, data: RunData, model: RankingModel, shards: Shards, first_stage: Fitted | None, earlier: Fitted
    ) -> tuple[Epoch, Account]:
        """Bring the sources or the prices of an earlier fit up to date. What validation chose then still stands."""
        started, theirs = time.perf_counter(), earlier.stored.model
        items = earlier.stored.indices_of(data.known_items()["item_id"])
        if first_stage is None:
            self._two_stage.top_up(cast(TwoStage, model.head), cast(TwoStage, theirs.head), items, shards)
        else:
            model.take_over(first_stage.stored.model, first_stage.stored.knob)
            cast(ItemPrices, model.costs).take_over(cast(ItemPrices, theirs.costs), items)
        assert earlier.account is not None
        return replace(earlier.curve[0], seconds=time.perf_counter() - started), {**earlier.account, "topped_up": True}


def untrained(data: RunData, own_users: bool = False) -> RankingModel:
    """Make the run's model, with the weights that its seed gives, and perhaps only this worker's users."""
    settings = data.config.model
    arguments = settings, data.user_rows, data.popularity(), data.config.seed
    model = model_with_own_users(*arguments, data.open_shards()) if own_users else seeded_model(*arguments)
    if settings.featured and settings.learns:
        items, users = data.attributes("item").of(data.known_items()["item_id"]), Attributes()
        if settings.user_encoder == "features":
            numbers = data.user_numbers()
            rows = indices_in(pa.array(np.arange(data.user_rows)), numbers["user_index"])
            users = data.attributes("user").of(numbers["user_id"].take(pa.array(rows, mask=rows < 0)))
        model.describe(Features.of(items), Features.of(users))
    return model


def hold_scores(data: RunData, model: Given) -> tuple[pa.Table, pa.Array]:
    """Give a head the scores that it stands for. Returns its users' rows, and the items that training lacks."""
    known, numbers = data.known_items()["item_id"].combine_chunks(), data.user_numbers()
    scored, items = [], pa.array([], pa.string())
    for piece in data.given_scores():
        scored.append(piece["user_id"])
        items = pa.concat_arrays([items, piece["item_ids"].flatten()]).unique()
    users, further = pa.concat_arrays(scored), items.filter(indices_in(items, known) < 0).sort()
    at, item_ids = indices_in(users, numbers["user_id"]), pa.concat_arrays([known, further])
    rows = np.where(at >= 0, numbers["user_index"].to_numpy()[at], data.user_rows + np.cumsum(at < 0) - 1)

    def numbered(piece: pa.RecordBatch) -> tuple[Ragged, Floats]:
        offsets = offsets_of(np.asarray(piece["item_ids"].value_lengths()))
        return Ragged(indices_in(piece["item_ids"].flatten(), item_ids), offsets), np.asarray(piece["scores"].flatten())

    model.hold(rows, map(numbered, data.given_scores()))
    return pa.table({"user_id": users, "user_index": rows}), further
