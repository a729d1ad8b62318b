"""Which sequential source serves the default model best, by the items hit at equal accuracy."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from benchmarks.first_run.ours import COLUMNS
from tailwise.recmodels.fitting import choosing, examples, two_stage
from tailwise.recmodels.retrieval.vectors import WithDCR, WithIID

_LOGS, _SEEDS, _KNOBS = ("digital-music", "online-retail"), 3, np.arange(0, 2.01, 0.25)
_OTHERS = ["als", "follows", "neighbours", "history"]
_SOFTMAX = {name: getattr(WithIID.settings, name) for name in ("loss", "sampler", "matching", "temperature", "dropout")}


def _weighted(model, questions, counts, rng):
    """A hit counts by the inverse root of its item's events, as in DCR's Eq. 25."""
    weights = np.maximum(counts[questions.targets.values.clip(max=len(counts) - 1)], 1) ** -0.5
    targets = replace(questions.targets, worth=questions.targets.worth * weights / weights.mean())
    return examples.examples_of(model, replace(questions, targets=targets), counts, rng)


VARIANTS = {
    "None": ([], []),
    "Plain SASRec": (["iid"], [(WithIID, "settings", replace(WithIID.settings, method="none"))]),
    "IID": (["iid"], []),
    "DCR, with BCE": (["dcr"], []),
    "DCR, with a softmax": (["dcr"], [(WithDCR, "settings", replace(WithDCR.settings, **_SOFTMAX))]),
    "IID, and propensity weights in the ranker": (["iid"], [(two_stage, "examples_of", _weighted)]),
}
"""The sequential sources of each, and what is replaced for it."""


def table(data: Path, develop: bool) -> Iterator[str]:
    """This chooses what ships, so the last tenth of the given events always judges. No source is dropped.

    Equal accuracy is 95% of the mean unspread NDCG@10 without a sequential source.
    """
    yield heading("Log", "Source", "Unspread NDCG@10", "Items hit at equal accuracy", "By seed")
    for name in _LOGS:
        log, level = LOGS[name], 0.0
        given, later = log.cut(log.cut(log.read(data))[0])
        for title, (sources, changes) in VARIANTS.items():
            with ExitStack() as stack:
                for change in (*changes, (choosing, "_NOTHING", -np.inf)):
                    stack.enter_context(patch.object(*change))
                curves = [_curve(given, later, sources, seed) for seed in range(_SEEDS)]
            unspread = np.mean([curve[0, 0] for curve in curves])
            level = level or 0.95 * unspread
            found = [_at(level, curve) for curve in curves]
            yield row(
                name, title, f"{unspread:.4f}", f"{np.mean(found):.0f}", ", ".join(f"{each:.0f}" for each in found)
            )


def _curve(given: pd.DataFrame, later: pd.DataFrame, sources: list[str], seed: int) -> np.ndarray:
    """Give NDCG@10 and the items hit, on discoveries, at each knob."""
    settings = {
        "model.backbone": "two_stage",
        "model.reranker": "prices",
        "model.two_stage.sources": [*sources, *_OTHERS],
    }
    model = tailwise.fit(given, COLUMNS | settings | {"seed": seed, "exclude_seen": True})
    targets, points = score.discoveries(later, given), []
    for knob in _KNOBS:
        lists = model.recommend(targets.user.unique(), score.K, knob=knob)
        lists = lists.rename(columns={"user_id": "user", "item_id": "item"})
        points.append((score.ndcg(lists, targets).mean(), score.hits(lists, targets).item.nunique()))
    return np.array(points)


def _at(level: float, curve: np.ndarray) -> float:
    """Read the items hit where accuracy first falls to a level. A curve that starts below it keeps its first point."""
    accuracy = np.minimum.accumulate(curve[:, 0])
    return float(np.interp(-level, -accuracy, curve[:, 1]))
