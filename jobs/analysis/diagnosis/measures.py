"""The diagnosis in numbers. A direction is a column of the table."""

import numpy as np
from scipy import stats

from tailwise.recmodels.data.ragged import Floats, Ints

LEAST_ITEMS = 20
_LEVEL = 0.05


def head_and_tail(counts: Floats) -> tuple[Ints, Ints]:
    """The most and the least popular tenth of the items."""
    order, size = np.argsort(counts, kind="stable"), len(counts) // 10
    return order[-size:], order[:size]


def measure(vectors: Floats, counts: Floats) -> dict[str, float]:
    """Measure how much of popularity some vectors hold. Every column must vary.

    The paper's t-test is paired, but head and tail have no pairs, so ours is Welch's.
    """
    items, directions = vectors.shape
    head, tail = head_and_tail(counts)
    separating = stats.ttest_ind(vectors[head], vectors[tail], equal_var=False).pvalue < _LEVEL
    spearman = stats.pearsonr(stats.rankdata(vectors, axis=0), stats.rankdata(counts)[:, None], axis=0)
    centred, target = vectors - vectors.mean(0), counts - counts.mean()
    fitted = centred @ np.linalg.lstsq(centred, target)[0]
    return {
        "items": items,
        "directions": directions,
        "separating": float(separating.mean()),
        "positive": float(np.mean(spearman.statistic > 0)),
        "correlated": float(np.mean(spearman.pvalue < _LEVEL)),
        "mean_correlation": float(np.abs(spearman.statistic).mean()),
        "r_squared": float(fitted @ fitted / (target @ target)),
        "chance_r_squared": min(directions / (items - 1), 1),
    }


def diagnosis_grid(tables: dict[str, dict[str, float]]) -> tuple[list[str], list[list[str]]]:
    """Give the headings and rows of a table of measures."""
    rows = []
    for key, title, form in (
        ("items", "Items", ","),
        ("directions", "Directions", ","),
        ("separating", "  that separate head from tail (the paper's r)", ".1%"),
        ("positive", "  that rise with popularity (the paper's p)", ".1%"),
        ("correlated", "  correlated with it either way, at the 5% level", ".1%"),
        ("mean_correlation", "Mean size of Spearman's correlation", ".3f"),
        ("r_squared", "R² of popularity from the vectors", ".3f"),
        ("chance_r_squared", "  by chance", ".3f"),
    ):
        rows.append([title, *(format(measures[key], form) for measures in tables.values())])
    return ["Vectors", *tables], rows
