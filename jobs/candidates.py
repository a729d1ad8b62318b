"""Scoring a given table of (user, item) pairs, as the last stage of somebody's own retrieval."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.recommend import histories, item_lists
from tailwise.jobs.refit import served
from tailwise.jobs.settling import settled
from tailwise.jobs.sources import Source
from tailwise.jobs.train import final_fit
from tailwise.jobs.workers.inputs import RunInputs
from tailwise.pipelines.places import for_spark, remove_folder
from tailwise.pipelines.settings import SHARED_INPUT, ColumnName, InputSettings


class _Pairs(InputSettings):
    @property
    def columns(self) -> dict[str, ColumnName | None]:
        return {"user": self.user, "item": self.item}


def score_candidates(context: Context, path: str, run_id: str | None = None) -> Record:
    """Replaces the run's rows in ``scores``."""
    given = context.config.input
    names = {role: name for role in ("user", "item") if isinstance(name := getattr(given, role), str)}
    source = Source.at(path, _Pairs(**given.model_dump(include=set(SHARED_INPUT)), **names, header=True))  # type: ignore[arg-type]
    context = settled(context, run_id)
    lists, run = item_lists(context.config), final_fit(context, served(context, run_id))
    data, folder = histories(context, run), context.lake.scratch / f"candidates-{uuid.uuid4().hex}"
    counts = {"rows": 0, "unscored": 0}
    with context.terminal.bar("scores", data.shards) as advance:
        reasons = _deal(context, source, data, folder)
        context.engines.start_ray()
        from tailwise.jobs.engines.tasks import map_shards
        from tailwise.jobs.workers.serving import scores_of_shard

        def pieces() -> Iterator[pa.Table]:
            for done, piece in enumerate(map_shards(scores_of_shard, data, run.run_id, lists, folder), start=1):
                if piece is not None:
                    counts["rows"] += len(piece)
                    counts["unscored"] += piece["score"].null_count
                    yield piece
                advance(done, "")

        context.lake.replace("scores", pieces(), run_id=run.run_id)
    remove_folder(folder)
    return {"run_id": run.run_id, "table": context.lake.path("scores"), "reasons": reasons} | counts


def _deal(context: Context, source: Source, data: RunInputs, folder: Path) -> dict[str, int]:
    """Write each distinct pair beside the shard that holds its user's history. Returns why rows were rejected."""
    from pyspark.sql import functions as F

    from tailwise.jobs.source_rows import read_source

    tables = context.tables(source.log.files)
    read = read_source(tables.spark, context.engines.scratch, source)
    users = tables.read("sequences", data.versions["sequences"]).where(F.col("dataset_id") == data.dataset_id)
    pairs = read.rows.where("reason IS NULL").select("user_id", "item_id").distinct()
    pairs = pairs.join(users.select("user_id", "shard"), "user_id", "left")
    shard = F.coalesce("shard", F.pmod(F.xxhash64("user_id"), F.lit(data.shards)))
    pairs.withColumn("shard", shard).repartition("shard").write.partitionBy("shard").parquet(for_spark(folder))
    return read.reasons
