"""From the tallies of a run's shards to its metrics, wherever its data lies."""

from collections.abc import Iterable

import pyarrow as pa

from tailwise.jobs.evaluation.list_figures import difference, list_figures
from tailwise.jobs.lake import Record
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.lake.run_data import RunData
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.evaluation.tally import Evaluator, Tally


def evaluators(run: RunData) -> dict[str, Evaluator]:
    counts = run.known_items()["count"].to_numpy().astype(float)
    return {part.name.lower(): Evaluator(run.protocol(part), counts) for part in (Part.VALIDATION, Part.TEST)}


def metric_rows(run: RunData, tallies: dict[str, Tally], further: Iterable[Record] = ()) -> pa.Table:
    """Give the rows of ``metrics``, less the run's id."""
    rows = [
        key._asdict() | {"split": split, "value": value, "users": users}
        for split, evaluator in evaluators(run).items()
        for key, value, users in evaluator.metrics(tallies[split])
    ]
    return pa.Table.from_pylist([*rows, *further], SCHEMAS["metrics"].remove(0))


def overview(run: RunData, tallies: dict[str, Tally]) -> Record:
    """For each split, count who was evaluated, and set the model's lists beside the bestsellers'."""
    result: Record = {"census": {}, "headline": {}}
    for split, evaluator in evaluators(run).items():
        tally = tallies[split]
        result[split] = {"evaluated": tally.evaluated, "not_evaluated": tally.users - tally.evaluated}
        result["census"][split] = {"users": {}, "events": {}}
        for (kind, heading), count in tally.census.items():
            result["census"][split][kind][heading] = count
        if tally.evaluated:
            model, popular = tally.headline["model"], tally.headline["most_popular"]
            result["headline"][split] = {"k": evaluator.headline.k, "difference": difference(popular, model)}
            result["headline"][split] |= {name: list_figures(run, lists) for name, lists in tally.headline.items()}
    return result
