"""A model from a run's data, wherever that lies: trained in epochs, solved, or put on top of a finished model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.dataset import Part, Shards
from tailwise.recmodels.model import Model
from tailwise.recmodels.store import Stored
from tailwise.recmodels.training.progress import Epoch, best_epoch, learning_rate
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation


def learn(
    data: RunData,
    model: Model,
    shards: Shards,
    run_epochs: Callable[[Trainer], None],
    first_stage: Stored | None = None,
    evaluated: Sequence[Epoch] = (),
) -> list[Epoch]:
    """Fit a new model, and give its learning curve. It is left with the weights of its best epoch.

    ``run_epochs`` takes a trainer to its end. A final fit repeats the number and the rates of the ``evaluated`` curve's
    epochs up to the chosen one, and takes that one's knob.
    """
    config, chosen = data.config, list(evaluated[: best_epoch(list(evaluated)).epoch] if evaluated else ())
    if config.model.learns:
        settings = replace(config.train, epochs=len(chosen)) if chosen else config.train
        trainer = Trainer(model, shards, data.protocol(Part.VALIDATION), settings, config.seed)
        trainer.rates = [learning_rate(chosen[:before], settings) for before in range(len(chosen))]
        run_epochs(trainer)
        model.load_state_dict(trainer.best_weights)
        curve = trainer.curve
    else:
        curve = [solve(data, model, shards, first_stage)]
    return [replace(epoch, knob=chosen[-1].knob) for epoch in curve] if chosen else curve


def solve(data: RunData, model: Model, shards: Shards, first_stage: Stored | None = None) -> Epoch:
    """Fit and validate a model that has no epochs: a control, a simple backbone, or a stage on a finished model."""
    settings, started = data.config.train, time.perf_counter()
    if first_stage is not None:
        model.take_over(first_stage.model, first_stage.knob)
    model.observe(shards)
    validation = Validation(data.protocol(Part.VALIDATION), settings.select, settings.guard)
    return validation.epoch(model, shards, 1, None, started)


def untrained(data: RunData) -> Model:
    """Make the run's model, with the weights that its seed gives."""
    return seeded_model(data.config.model, data.user_rows, data.popularity(), data.config.seed)
