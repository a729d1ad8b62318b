"""The diagnosis as a picture: t-SNE of the head's and the tail's vectors."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from tailwise.jobs.analysis.diagnosis.measures import head_and_tail
from tailwise.recmodels.data.ragged import Floats

_MOST_POINTS = 1000
_SIDES = (("head: top tenth", "#d55e00", "o"), ("tail: bottom tenth", "#0072b2", "^"))


def draw(tables: dict[str, Floats], counts: Floats, seed: int, file: Path) -> None:
    """A panel per table. Of a large catalogue, each side shows a random sample."""
    rng = np.random.default_rng(seed)
    shown = np.concatenate([rng.permutation(side)[:_MOST_POINTS] for side in head_and_tail(counts)])
    figure = Figure(figsize=(5 * len(tables), 5), layout="constrained")
    for place, (name, vectors) in enumerate(tables.items(), start=1):
        tsne = TSNE(perplexity=min(30, len(shown) / 3), init="random", random_state=seed)
        panel = figure.add_subplot(1, len(tables), place, title=f"{name} vectors, by t-SNE", xticks=[], yticks=[])
        for points, (label, colour, marker) in zip(
            np.split(tsne.fit_transform(vectors[shown]), 2), _SIDES, strict=True
        ):
            x, y = points.T
            panel.scatter(x, y, s=14, color=colour, marker=marker, alpha=0.7, label=label if place == 1 else None)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(file, dpi=120)
