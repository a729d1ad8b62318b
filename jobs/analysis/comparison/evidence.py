"""What the test set says of each chosen setting against the base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import pyarrow.dataset as ds

from tailwise.jobs.config.analysis import BiasMetric
from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.evaluation.like_figures import smoothed_change
from tailwise.jobs.evaluation.results import LikeRates
from tailwise.jobs.lake import LakeStore, Record
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.intervals import Estimate, effective_size, ratio_of, seeds_p
from tailwise.recmodels.settings.evaluation import MetricWeighting, Selection

WEIGHTINGS, BIASES = get_args(MetricWeighting), get_args(BiasMetric)
_PER_USER = ("average_popularity", "tail_share")
"""The bias metrics that are means over users. The others describe all lists together, and have no interval."""


@dataclass(frozen=True)
class Tested:
    """One setting on test. Figures are named as in a point: accuracy by its weighting, and the bias metrics."""

    by_seed: dict[str, list[float]]
    by_user: dict[str, Floats]
    """Each user's weight times their mean over seeds, in the order of their ids."""
    weights: Floats
    likes: list[LikeRates] = field(default_factory=list)
    """For each seed, what random traffic says of it, if there is any."""

    @classmethod
    def of(cls, lake: LakeStore, evaluations: Sequence[Mapping[str, Any]], accuracy: Selection) -> "Tested":
        by_seed = {
            name: [float(own[name]) for own in figures(evaluations, "test", accuracy)]
            for name in (*WEIGHTINGS, *BIASES)
        }
        by_user: dict[str, Floats] = {}
        files = lake.files("user_metrics")
        for evaluation, weighting in ((e, w) for e in evaluations for w in WEIGHTINGS):
            wanted = (ds.field("run_id") == evaluation["run_id"]) & (ds.field("split") == "test")
            wanted &= (ds.field("candidates") == accuracy.candidates) & (ds.field("k") == accuracy.k)
            columns = ["user_id", "weight", accuracy.metric, *_PER_USER]
            rows = files.to_table(columns, wanted & (ds.field("weighting") == weighting)).sort_by("user_id")
            weights = rows["weight"].to_numpy()
            named = {weighting: accuracy.metric} | {name: name for name in _PER_USER if weighting == "none"}
            for name, column in named.items():
                by_user[name] = weights * rows[column].to_numpy() / len(evaluations) + by_user.get(name, 0)
        steps = lake.steps("evaluate")
        likes = [
            steps[each["run_id"]].result.get("likes", {}).get("model")
            for each in evaluations
            if each["run_id"] in steps
        ]
        return cls(by_seed, by_user, weights, list(filter(None, likes)))

    @property
    def users(self) -> Record:
        return {"evaluated": len(self.weights), "effective": effective_size(self.weights)}

    def against(self, base: "Tested") -> Record:
        """Give each figure's mean over seeds, the relative change with its interval, and the t-test's p."""
        found: Record = {}
        for name, values in self.by_seed.items():
            mean, base_mean = float(np.mean(values)), float(np.mean(base.by_seed[name]))
            change = Estimate(mean).change_from(Estimate(base_mean))
            if name in self.by_user:
                alike = np.ones(len(self.weights))  # the users' weights cancel in the ratio
                change = ratio_of(self.by_user[name], alike).change_from(ratio_of(base.by_user[name], alike))
            found[name] = {"mean": mean, "by_seed": values, "change": change, "p": seeds_p(base.by_seed[name], values)}
        if self.likes and base.likes:
            own, theirs = ([seed["smoothed"] for seed in each.likes] for each in (self, base))
            found["likes"] = {"mean": float(np.mean(own)), "by_seed": own, "p": seeds_p(theirs, own)}
            found["likes"] |= {"change": smoothed_change(base.likes, self.likes), "top_list": self.likes[0]["dr"]}
        return found


def figures(evaluations: Sequence[Mapping[str, Any]], split: str, accuracy: Selection) -> list[Record]:
    keys = {name: (accuracy.candidates, name, accuracy.metric) for name in WEIGHTINGS}
    keys |= {name: ("full", "none", name) for name in BIASES}
    return [{name: figure(each, split, *key, accuracy.k) for name, key in keys.items()} for each in evaluations]
