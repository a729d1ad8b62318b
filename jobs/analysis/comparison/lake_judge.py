"""Measuring a comparison's runs in a lake, which keeps the figures, so that another rule costs no scoring."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import get_args

import pyarrow as pa
import pyarrow.dataset as ds

from tailwise.jobs.analysis.comparison.results import EvaluatedUsers
from tailwise.jobs.analysis.comparison.sweeps import Evidence, Sweep, sweep_of
from tailwise.jobs.config import Config
from tailwise.jobs.config.analysis import BiasMetric
from tailwise.jobs.context import Context
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import LakeStore, ids
from tailwise.jobs.training import lookup
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.evaluation.intervals import Estimate, effective_size, ratio_of
from tailwise.recmodels.settings.evaluation import MetricWeighting, Selection

_PER_USER = ("average_popularity", "tail_share")
"""The bias metrics that are means over users. The others describe all lists together, and have no interval."""


@dataclass(frozen=True)
class LakeJudge:
    """Has a lake's workers measure its runs, unless that is done."""

    context: Context

    def sweep(self, config: Config) -> Sweep:
        run = lookup.trained(replace(self.context, config=config))

        def work() -> Sweep:
            with self.context.terminal.bar(f"sweep {config.model.title}, seed {config.seed}"):
                from tailwise.jobs.evaluation.worker import measure_knobs

                return sweep_of(reduce(add, self.context.engines.map_shards(measure_knobs, run)), config.model.knobs)

        settings = ids.chosen(config, "evaluate") | {"figure": config.compare.model_dump()["accuracy"]}
        settings["influence"] = 3  # the form of the stored influence, as two of different forms cannot be paired
        return self.context.once("sweep", run.run_id, settings, work)

    def test(self, config: Config) -> Evidence:
        context = replace(self.context, config=config)
        step = context.lake.steps("evaluate").get(run_id := lookup.trained(context).run_id)
        if step and "hit_influence" not in step.result:  # an earlier release counted no hits
            context.lake.reopen("evaluate", run_id)
        result = evaluate(context, as_listed=False)
        if not result["users"]["test"]["evaluated"]:
            raise InputError("no user has both a history and a new test item; check the split settings")
        return stored_evidence(self.context.lake, result["run_id"], config.compare.accuracy)


def stored_figures(lake: LakeStore, run_id: str, split: str, accuracy: Selection) -> dict[str, float]:
    """Look up an evaluated run's figures in the table ``metrics``, named as in a point. Empty if it has none."""
    keys = {name: (accuracy.candidates, name, accuracy.metric) for name in get_args(MetricWeighting)}
    keys |= {name: ("full", "none", name) for name in get_args(BiasMetric)}
    result = {"metrics": lake.records("metrics", run_id=run_id)}
    return {name: value for name, key in keys.items() if (value := figure(result, split, *key, accuracy.k)) is not None}


def stored_evidence(lake: LakeStore, run_id: str, accuracy: Selection) -> Evidence:
    """Read an evaluated run's test figures, with their errors from the table ``user_metrics``."""
    figures = {name: Estimate(value) for name, value in stored_figures(lake, run_id, "test", accuracy).items()}
    for weighting in get_args(MetricWeighting):
        rows = _user_rows(lake, run_id, accuracy, weighting)
        weights = rows["weight"].to_numpy()
        columns = {weighting: accuracy.metric} | {name: name for name in _PER_USER if weighting == "none"}
        for name, column in columns.items():
            own, value = ratio_of(weights * rows[column].to_numpy(), weights), figures[name].value
            scale = value / own.value if own.value else 1  # evaluate.average may count users who have no row
            figures[name] = replace(own, value=value, influence=scale * own.influence)
    step = lake.steps("evaluate").get(run_id)
    if step and (influence := step.result.get("hit_influence")) and step.result["headline"]["test"]["k"] == accuracy.k:
        figures["items_hit"] = Estimate.from_stored(figures["items_hit"].value, influence)
    if not step or not (likes := step.result.get("likes", {}).get("model")):
        return Evidence(run_id, figures)
    return Evidence(
        run_id, figures | {"likes": Estimate.from_stored(likes["smoothed"], likes["influence"])}, likes["dr"]
    )


def evaluated_users(lake: LakeStore, run_id: str, accuracy: Selection) -> EvaluatedUsers:
    """Count the users behind an evaluated run's test figures."""
    weights = _user_rows(lake, run_id, accuracy, "ipw")["weight"].to_numpy()
    return EvaluatedUsers(evaluated=len(weights), effective=effective_size(weights))


def _user_rows(lake: LakeStore, run_id: str, accuracy: Selection, weighting: str) -> pa.Table:
    wanted = (ds.field("run_id") == run_id) & (ds.field("split") == "test") & (ds.field("weighting") == weighting)
    wanted &= (ds.field("candidates") == accuracy.candidates) & (ds.field("k") == accuracy.k)
    columns = ["user_id", "weight", accuracy.metric, *_PER_USER]
    return lake.files("user_metrics").to_table(columns, wanted).sort_by("user_id")
