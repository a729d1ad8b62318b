"""A model from a run's data, wherever that lies: trained in epochs, solved, or put on top of a finished model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.dataset import Part, Shards
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import Stored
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


def learn(
    data: RunData,
    model: RankingModel,
    shards: Shards,
    run_epochs: Callable[[Trainer], None],
    first_stage: Fitted | None = None,
    evaluated: Sequence[Epoch] = (),
) -> Fitted:
    """Fit a new model. It is left with the weights of its best epoch.

    ``run_epochs`` takes a trainer to its end. A final fit repeats the number and the rates of the ``evaluated`` curve's
    epochs up to the chosen one, and takes that one's knob.
    """
    config, chosen = data.config, list(evaluated[: best_epoch(list(evaluated)).epoch] if evaluated else ())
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
    else:
        curve = [solve(data, model, shards, first_stage.stored if first_stage else None)]
    curve = [replace(epoch, knob=chosen[-1].knob) for epoch in curve] if chosen else curve
    item_ids = data.known_items()["item_id"].combine_chunks()
    return Fitted(Stored(model.eval(), best_epoch(curve).knob, item_ids, further, scored), curve)


def solve(data: RunData, model: RankingModel, shards: Shards, first_stage: Stored | None = None) -> Epoch:
    """Fit and validate a model that has no epochs: a control, a simple backbone, or a stage on a finished model."""
    settings, started = data.config.train, time.perf_counter()
    if first_stage is not None:
        model.take_over(first_stage.model, first_stage.knob)
    model.observe(shards)
    validation = Validation(data.protocol(Part.VALIDATION), settings.select, settings.guard)
    return validation.epoch(model, shards, 1, None, started)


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
