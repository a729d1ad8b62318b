"""The diagnose command: how much of popularity a model's item vectors hold. It starts neither Spark nor Ray."""

from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from tailwise.jobs.analysis.diagnosis.measures import LEAST_ITEMS, measure
from tailwise.jobs.analysis.diagnosis.vectors import read_vectors
from tailwise.jobs.context import Context
from tailwise.jobs.lake.inputs import LakeShards
from tailwise.jobs.training import lookup
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ragged import Floats, Ragged

MOST_FITTED_EVENTS = 20_000_000
_Tables = tuple[dict[str, Floats], Floats]
"""Tables of vectors by name, and the counts of their items."""


class DiagnoseResult(TypedDict):
    """The measures of each table of vectors, and the picture's file."""

    vectors: dict[str, dict[str, float]]
    picture: str | None


def diagnose(
    context: Context,
    run_id: str | None = None,
    vectors: Path | None = None,
    fit: str | None = None,
    picture: Path | None = None,
) -> DiagnoseResult:
    """Diagnose a file of ``vectors``, a classic model to ``fit`` now, or else a finished run."""
    if vectors and fit:
        raise InputError("give --vectors or --fit, not both")
    if picture and (picture.suffix not in (".png", ".svg", ".pdf") or not picture.parent.is_dir()):
        raise InputError(f"--picture must name a .png, .svg or .pdf file in a folder that exists, not {picture}")
    with context.terminal.bar("diagnose"):
        if vectors:
            table, counts = read_vectors(vectors, lambda: _popularity(context, _dataset(context, run_id)))
            tables = {"given": table}
        else:
            tables, counts = _fitted(context, _dataset(context, run_id), fit) if fit else _trained(context, run_id)
        if len(counts) < LEAST_ITEMS or not np.ptp(counts):
            raise InputError(f"a diagnosis needs {LEAST_ITEMS} items or more, whose counts are not all equal")
        tables = {name: table[:, np.ptp(table, axis=0) > 0] for name, table in tables.items()}
        if not all(table.size for table in tables.values()):
            raise InputError("every item has the same vector")
        if picture:
            from tailwise.jobs.analysis.diagnosis.picture import draw

            draw(tables, counts, context.config.seed, picture)
        measures = {name: measure(table, counts) for name, table in tables.items()}
    return {"vectors": measures, "picture": str(picture) if picture else None}


def _dataset(context: Context, run_id: str | None) -> str:
    return lookup.trained(context, run_id).dataset_id if run_id else context.dataset_id()


def _popularity(context: Context, dataset_id: str) -> pa.Table:
    version = context.popularity_of(dataset_id)["version"]
    return context.lake.read("item_popularity", version, dataset_id=dataset_id).sort_by("item_index")


def _trained(context: Context, run_id: str | None) -> _Tables:
    run = lookup.trained(context, run_id)
    from tailwise.recmodels.models.store import load_model

    model = load_model(context.lake.model(run.run_id)).model
    tables = {name: table.detach().double().numpy() for name, table in model.head.item_vectors().items()}
    if not tables:
        name = model.settings.backbone if model.settings.simple else model.settings.method
        raise InputError(f"{name} learns no item vectors")
    return tables, model.popularity.count


def _fitted(context: Context, dataset_id: str, name: str) -> _Tables:
    counts = _popularity(context, dataset_id)["count"].to_numpy().astype(float)
    if counts.sum() > MOST_FITTED_EVENTS:
        raise InputError(f"--fit works in memory, on at most {MOST_FITTED_EVENTS:,} training events")
    from tailwise.jobs.analysis.diagnosis.classics import CLASSICS

    if name not in CLASSICS:
        raise InputError(f"--fit takes one of {', '.join(CLASSICS)}, not {name!r}")
    jobs = {"sequences": "shards", "item_popularity": "popularity"}
    versions = {table: context.result_of(job, dataset_id, {})["version"] for table, job in jobs.items()}
    run = lookup.pinned(context, name, dataset_id, versions)
    counts = run.known_items()["count"].to_numpy().astype(float)
    train = Ragged.concat([shard.train for shard in LakeShards(run)]).distinct()
    taken = csr_matrix((np.ones(len(train.values)), train.values, train.offsets), (len(train), len(counts)))
    return {name: CLASSICS[name](taken, context.config.model.width, context.config.seed)}, counts
