"""Scoring a given table of (user, item) pairs, as the last stage of somebody's own retrieval."""

import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import TypedDict

from tailwise.jobs.context import Context
from tailwise.jobs.lake import predicate
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.parts import Written, commit_parts
from tailwise.jobs.preparation.sources import LogSource
from tailwise.jobs.serving.asking import by_config
from tailwise.jobs.serving.lists import inputs_of
from tailwise.jobs.serving.policies import request_of
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.settings import SHARED_INPUT, ColumnName, InputSettings
from tailwise.pipelines.storage import for_spark, remove_folder


class _Pairs(InputSettings):
    @property
    def columns(self) -> dict[str, ColumnName | None]:
        return {"user": self.user, "item": self.item}


class ScoresResult(TypedDict):
    """How many pairs were scored, and where they are."""

    run_id: str
    table: str
    reasons: dict[str, int]
    """How many rows were rejected, by cause."""
    rows: int
    unscored: int


def score_candidates(context: Context, path: str, run_id: str | None = None) -> ScoresResult:
    """Score the pairs of a table, in place of the run's earlier rows in ``scores``."""
    given = context.config.input
    names = {role: name for role in ("user", "item") if isinstance(name := getattr(given, role), str)}
    source = LogSource.at(path, _Pairs(**given.model_dump(include=set(SHARED_INPUT)), **names, header=True))  # type: ignore[arg-type]
    context = resolve_config(context, run_id)
    context, data, policy = inputs_of(context, by_config(context, served(context, run_id)))
    folder = context.lake.scratch / f"candidates-{uuid.uuid4().hex}"
    files: list[Written] = []
    unscored = 0
    with context.terminal.bar("scores", data.shards) as advance, ExitStack() as stack:
        reasons = _deal(context, source, data, folder)
        from tailwise.jobs.serving.parts import lake_users
        from tailwise.jobs.serving.worker import write_scores

        users = stack.enter_context(lake_users(context, data, data.run_id, policy, request_of(context.config, 0)))
        shards = users.each_shard(write_scores, folder)
        for done, (written, without_score) in enumerate(shards, start=1):
            files, unscored = files + written, unscored + without_score
            advance(done, "")
        commit_parts(context.lake, "scores", data.run_id, files)
    remove_folder(folder)
    return ScoresResult(
        run_id=data.run_id,
        table=context.lake.path("scores"),
        reasons=reasons,
        rows=sum(file.rows for file in files),
        unscored=unscored,
    )


def _deal(context: Context, source: LogSource, data: RunInputs, folder: Path) -> dict[str, int]:
    """Write each distinct pair beside the shard that holds its user's history. Returns why rows were rejected."""
    from tailwise.jobs.preparation.admission import admitted
    from tailwise.jobs.preparation.reading import read_source
    from tailwise.pipelines.sequences import beside_histories

    tables = context.tables(source.log.files)
    read = read_source(tables.spark, context.engines.scratch, source)
    sequences = tables.read("sequences", data.versions["sequences"]).where(predicate(dataset_id=data.dataset_id))
    rows, _, forgotten = admitted(read.rows, read.counts, source.layout, context.lake, tables)
    pairs = beside_histories(rows.where("reason IS NULL"), sequences, data.shards)
    pairs.write.partitionBy("shard").parquet(for_spark(folder))
    return read.counts.reasons | ({"of a forgotten user": forgotten} if forgotten else {})
