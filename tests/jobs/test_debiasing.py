"""On the simulator's randomly shown test set, debiasing must beat its base. Epochs and knobs go by validation."""

from functools import cache

import polars as pl
import pytest

from tailwise.jobs.lake.catalogue import INPUTS
from tailwise.jobs.lake.inputs import LakeShards
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.preparation.simulate import simulate
from tailwise.jobs.training import lookup
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.evaluation.measure import measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import best_epoch
from tailwise.recmodels.training.trainer import Trainer, seeded_model
from tailwise.recmodels.training.validation import Validation

SETTINGS = ["split.kind=files", "model.backbone=mf", "model.width=16", "model.loss=bpr", "train.epochs=40"]
SETTINGS += ["train.batch_size=1024", "train.learning_rate=0.01", "train.select.weighting=none"]
SETTINGS += ["simulate.users=2000", "simulate.items=400", "simulate.events=40000", "simulate.rounds=2"]
SETTINGS += ["simulate.shown_at_random=25"]


@pytest.fixture(scope="module")
def measured(context_of, tmp_path_factory):
    """From a method and a seed to the model and its estimates on test."""
    folder = tmp_path_factory.mktemp("shop")
    context = context_of(folder / "lake", *SETTINGS)
    simulated = simulate(context.config, context.engines, context.terminal, folder / "shop")["log"]
    for part in ("train", "validation", "test"):  # in one order, so that ids get the same indices on any machine
        rows = pl.read_parquet(f"{simulated}/{part}/*.parquet").sort("event_time", "user_id", "item_id")
        rows.write_parquet(folder / "log" / part / "rows.parquet", mkdir=True)
    ingest(context, str(folder / "log"))
    dataset = Dataset(context)
    dataset.popularity(), dataset.propensities(), dataset.shards()
    run = lookup.pinned(context, "none", dataset.id, dict.fromkeys(INPUTS, 0))
    shards, validation, settings = list(LakeShards(run)), run.protocol(Part.VALIDATION), context.config.train

    @cache
    def of_method(method, seed):
        model = seeded_model(
            context.config.changed(f"model.method={method}").model, run.user_rows, run.popularity(), seed
        )
        if model.settings.learns:
            trainer = Trainer(model, shards, validation, settings, seed)
            best = best_epoch([trainer.run_epoch() for _ in range(settings.epochs)])
            model.load_state_dict(trainer.best_weights)
        else:
            model.take_over(of_method("none", seed)[0], seed)
            best = Validation(validation, settings.select).epoch(model, shards, 1, None, 0)
        found = measure(Scored(model.ranker(), [best.knob]), run.protocol(Part.TEST), shards, Selection()).estimates()
        return model, found

    return of_method


@pytest.mark.parametrize("seeds", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", ["dcr", "iid", "penalty"])
def test_it_is_significantly_more_accurate_than_the_base_with_less_popular_lists(measured, method, seeds):
    base, own = ([measured(name, seed)[1] for seed in range(seeds)] for name in ("none", method))
    before, after = (Estimate.mean([each["none"] for each in found]) for found in (base, own))
    assert after.exceeds(before)  # by 1.96 standard errors, paired by user
    for plain, debiased in zip(base, own, strict=True):
        assert debiased["average_popularity"].value < 0.9 * plain["average_popularity"].value
