"""The report's rows for suppliers, brands or categories: their places and sales on test, and their limits."""

import numpy as np
import pyarrow.dataset as ds

from tailwise.jobs.evaluation.results import GroupFigures, Overview
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.list_settings import written_settings
from tailwise.recmodels.data.attributes import Attributes, indices_in
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.policy.exposure import limited


def by_column(run: RunInputs, overview: Overview) -> dict[str, list[tuple[GroupFigures, str]]]:
    """Give each column's groups. One with a floor or a cap comes with words on its share of all users' places."""
    listed, items = written_settings(run.lake, run.run_id), run.attributes("item")
    limits = listed.config.recommend if listed and listed.config.recommend.allocates else None
    shares = _shares(run, items) if limits else np.zeros(0)

    def against_limits(column: str, value: str) -> str:
        names = {(column.lower(), None), (column.lower(), value.lower())}
        bounds = [
            f"{word} {100 * share:g}%"
            for word, own in ((("at least", limits.floors), ("at most", limits.caps)) if limits else ())
            for name, share in own.items()
            if limited(name.lower()) in names
        ]
        return f"{shares[items.columns[column].holds([value])].sum():.1%}\n{', '.join(bounds)}" if bounds else ""

    groups = overview.get("groups", {}).items()
    return {column: [(own, against_limits(column, own["name"])) for own in rows] for column, rows in groups}


def _shares(run: RunInputs, items: Attributes) -> Floats:
    """Give each of the catalogue's items its share of the places in the run's table."""
    places = np.zeros(len(items) + 1)  # the first is of items that the catalogue lacks
    for piece in run.lake.files("recommendations").to_batches(["item_id"], ds.field("run_id") == run.run_id):
        np.add.at(places, indices_in(piece["item_id"], items.ids) + 1, 1)
    return np.asarray(places[1:] / max(places.sum(), 1))
